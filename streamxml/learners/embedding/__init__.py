"""Methods that work in a space of few dimensions."""
