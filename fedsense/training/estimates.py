"""Figures worked out from noisy sums, with error bars."""

from collections.abc import Callable
from math import hypot

import numpy as np
from msgspec import Struct

from fedsense.arrays import Floats

Z_90 = 1.645  # standard errors to either side that hold 90%


class NoisyFigure(Struct, frozen=True):
    """Nine times in ten, the truth is within `margin` of `value`.

    `noise_margin` is for the exact figure of these very patients. `margin` is the same in a
    description of them, and in an evaluation is for other patients like them, so it is wider.
    """

    value: float
    margin: float
    noise_margin: float

    @property
    def error(self) -> float:
        return self.margin / Z_90

    def exceeds(self, other: "NoisyFigure", gap: float, sureness: float) -> bool:
        """Whether it is above `other` by over `gap`, and by `sureness` standard errors."""
        return self.value - other.value > max(gap, sureness * hypot(self.error, other.error))


def of_count(value: float, deviation: float) -> NoisyFigure:
    return NoisyFigure(float(value), Z_90 * deviation, Z_90 * deviation)


def of_function(
    function: Callable[[Floats], float], sums: Floats, deviations: Floats, sampling: Floats
) -> NoisyFigure:
    """`function(sums)`, by the delta method. `sampling` is each sum's variance between cohorts."""
    steps = np.diag(1e-3 * deviations)
    slopes = np.array([function(sums + h) - function(sums - h) for h in steps]) / 2e-3 / deviations
    noise = float(slopes**2 @ deviations**2)
    margin = Z_90 * (noise + float(slopes**2 @ sampling.clip(0))) ** 0.5
    return NoisyFigure(float(function(sums)), margin, Z_90 * noise**0.5)
