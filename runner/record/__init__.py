"""What runs and sweeps leave on disk, and reading it back. Only `environment` imports JAX."""
