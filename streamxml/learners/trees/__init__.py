"""Trees and graphs that reach a label in logarithmic time."""
