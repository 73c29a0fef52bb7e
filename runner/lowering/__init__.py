"""Choosing how each run of layers is computed."""
