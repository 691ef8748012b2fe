"""Real cameras: exporting patterns, and importing, validating and correcting measurements."""
