"""One-vs-rest linear models."""
