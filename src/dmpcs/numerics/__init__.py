"""Transforms, linear algebra, spectra, metrics and optimization."""
