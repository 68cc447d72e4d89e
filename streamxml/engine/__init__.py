"""Predict, score, learn and join feedback: deterministic, and with no clock of its own."""
