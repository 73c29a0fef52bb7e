"""Colour scales for the values of kernels and feature maps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_hex

Levels = Sequence[np.ndarray]  # Black and white, as one value or one for each channel.
LARGEST = 1e300  # matplotlib overflows on a range much wider than this.
_NOT_A_NUMBER = "#00c853"  # In none of the colour maps.
_CLIPPED_FROM = 10_000  # Among this many values, a few outliers would wash out all the others.


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    colours: str
    is_clipped: bool = False

    @classmethod
    def of(cls, arrays: Sequence[np.ndarray], *, grey: bool = False, may_clip: bool = True) -> "Scale":
        """Blue to red around a white zero for values of both signs; otherwise dark to light, from zero."""
        values = np.concatenate([array[np.isfinite(array)] for array in arrays]).astype(float).clip(-LARGEST, LARGEST)
        low, high = float(values.min(initial=0)), float(values.max(initial=0))
        if grey:
            return cls(low, high if high > low else low + 1, "gray")
        largest = reach = max(-low, high) or 1.0
        if may_clip and values.size >= _CLIPPED_FROM:
            reach = float(np.quantile(np.abs(values), 0.995)) or largest
        return cls._reaching(reach, low < 0, reach < largest)

    @classmethod
    def covering(cls, scales: Sequence["Scale"]) -> "Scale":
        reach, is_clipped = max(scale.high for scale in scales), any(scale.is_clipped for scale in scales)
        return cls._reaching(reach, any(scale.low < 0 for scale in scales), is_clipped)

    @classmethod
    def _reaching(cls, reach: float, is_signed: bool, is_clipped: bool) -> "Scale":
        return cls(-reach, reach, "RdBu_r", is_clipped) if is_signed else cls(0, reach, "magma", is_clipped)

    @property
    def levels(self) -> Levels:
        return np.array([self.low]), np.array([self.high])

    @property
    def mappable(self) -> ScalarMappable:
        colours = colormaps[self.colours].with_extremes(bad=_NOT_A_NUMBER)
        return ScalarMappable(Normalize(self.low, self.high), colours)

    @property
    def arrows(self) -> str:
        """The ends of the colour bar past which there are values."""
        return ("both" if self.low < 0 else "max") if self.is_clipped else "neither"


def levels_of(arrays: Sequence[np.ndarray]) -> Levels:
    """For pictures that came with no agreed scale."""
    return Scale.of(arrays, grey=True).levels


def ink_on(colour: Any) -> str:
    """Black or white, whichever reads better on an RGB colour."""
    return "#111111" if np.dot(colour[:3], (0.299, 0.587, 0.114)) > 0.5 else "#ffffff"


def tint(value: float, largest: float) -> str:
    """A pale background for a number: red above zero and blue below, as in the feature maps."""
    if not np.isfinite(value):
        return _NOT_A_NUMBER
    return to_hex(colormaps["RdBu_r"](0.5 + 0.2 * value / largest)) if value else "#ffffff"
