"""Layers wired together and given shapes. Nothing here imports JAX."""
