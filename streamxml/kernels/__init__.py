"""What every kernel is built from: the compiler settings, flat memory and small routines."""
