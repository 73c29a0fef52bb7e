"""Pure JAX functions that compute layers faster than their stock definitions. They know nothing of configs."""
