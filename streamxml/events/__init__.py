"""Bytes to events: schema, field mapping, limits and file formats."""
