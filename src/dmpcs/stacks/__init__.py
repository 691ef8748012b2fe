"""Joint reconstruction of spectral bands or video frames that share one operator."""
