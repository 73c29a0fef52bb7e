"""Sizes past which input is refused. Each is well above real use."""

IMAGE_PIXELS = 2**30
RANDOM_VALUES = 2**40
CLASSES = 2**20
PICTURES = 1_000_000
AXES = 3  # Spatial ones.
LAYERS = 2_000
NESTING = 16
WINDOW_EXTENT = 65_536
KERNEL_TAPS = 2**24
YAML_BYTES = 4 * 2**20
YAML_VALUES = 100_000
YAML_DEPTH = 50
SWEEP_JOBS = 100_000

UNCHECKED_BYTES = 2**24  # Less memory or disk than this is taken to be there, without asking the system.
