"""Word vectors by negative sampling."""
