"""Snapshots: their format, the directory that keeps them, and copies for replicas."""
