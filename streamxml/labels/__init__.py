"""The labels that a model knows, their taxonomy and their propensities."""
