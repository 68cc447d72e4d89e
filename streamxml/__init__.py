"""Streaming extreme multi-label classification."""
