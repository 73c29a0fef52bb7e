"""What a file may ask of the importer."""

from runner.errors import ConfigError
from runner.memory import in_units

MODEL_BYTES = 2 * 10**9  # The file with its external data, and its weights in float32.
NODES = 20_000  # With its functions written out.
PARTS = 500_000  # Nodes, attributes, tensors and so on.
VALUES = 2**30  # In any one result, for the whole batch.
# Constants worked out from the file may take this much, and this many times what it stores.
DERIVED_BYTES, DERIVED_FACTOR = 2**26, 16
BYTES_PER_SOURCE = 1_000  # What one more name in a layer's `from` counts as.
# Past these, layers that are in pieces stay so, and no file can keep the search for them busy.
SEARCH_STEPS, STEPS_TO_RUN = 2_000_000, 100  # Looking at an operation is one step.
SEARCH_VALUES, REGION_VALUES = 2**31, 2**27  # Computed in all, and for one region.


class Allowance:
    """Keeps memory in proportion to the file: a few bytes can ask for a constant of any size."""

    def __init__(self, stored: int) -> None:
        self._limit = self._left = DERIVED_BYTES + DERIVED_FACTOR * stored

    def spend(self, size: int, where: str) -> None:
        self._left -= size
        if self._left < 0:
            raise OversizedError(
                f"{where} takes the constants that the file asks for past {in_units(self._limit)}, "
                "the limit for a file of its size"
            )


class OversizedError(ConfigError):
    """Ends an import at once, where other problems are gathered."""
