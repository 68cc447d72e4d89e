"""Predict, score, learn and join feedback: deterministic, with no I/O and no clock."""
