"""Devices, precision and distributed execution."""
