"""The detectors of personal data. Each has a vectorized prefilter, and a function that yields spans."""
