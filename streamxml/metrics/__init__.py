"""Ranking measures, label propensities, rolling windows and drift."""
