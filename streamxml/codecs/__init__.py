"""Records to events, and predictions to JSON."""
