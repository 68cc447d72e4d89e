"""Measure models on files: test-then-train, or one pass and then a frozen test."""
