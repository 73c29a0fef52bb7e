"""Fixed filters and pools on few channels, with vectors along the rows. `pipeline` says how the parts fit."""
