"""Kafka, files and an in-memory log behind one small interface."""
