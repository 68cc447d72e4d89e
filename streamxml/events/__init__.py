"""What goes into the engine and what comes out, and the limits on them."""
