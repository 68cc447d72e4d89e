"""Kafka, files and pipes behind one small interface."""
