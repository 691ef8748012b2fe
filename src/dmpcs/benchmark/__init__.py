"""Scoring methods on a dataset at several sampling rates."""
