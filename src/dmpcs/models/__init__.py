"""Denoisers and unfolded networks."""
