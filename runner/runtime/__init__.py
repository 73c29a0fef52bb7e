"""A stack as compiled functions on devices, and their timing."""
