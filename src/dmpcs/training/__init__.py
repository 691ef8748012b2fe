"""Training the denoisers and the unfolded networks."""
