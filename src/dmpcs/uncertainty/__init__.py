"""Estimating the standard deviation of each pixel's error, without the ground truth."""
