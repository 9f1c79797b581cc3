"""Wider intervals for a model that has seen little.

A few hours of calm say little of the weather to come, and the fit doesn't know that. The constants
give about 90% coverage from the sixth hour, over 118 cold starts of 1, 3 and 12 Beijing stations on
PM2.5 of 2015, NO2 and CO. After a month of hours they add about 1% to a variance.
"""

import numpy as np
from msgspec import Struct

from fedsense.arrays import Flags, Floats, Integers
from fedsense.recovery.auto.warp import Warp

_DOUBLING_SLOTS = 7.0  # a model of this many exact slots has twice the variance that it thinks
_NOISY_SLOTS = 2.5  # so many slots of mostly noise teach as much as an exact one
_HOURLY_CHANGE = (
    0.16  # of a concentration's level, as a standard deviation, for all that one station knows
)
_FADING_SLOTS = 40.0  # after which half of that is left
_LONGEST_WALK = 6  # slots into a gap, after which the other terms have caught up


class Inexperience(Struct, frozen=True, array_like=True):
    scale: float
    """Multiplies a variance."""
    change: float
    """The share of its level by which a concentration may change in a slot, unforeseen."""

    @classmethod
    def after(
        cls, slots: int, stations: int, signal_share: float, nonnegative: bool
    ) -> "Inexperience":
        """Of a model learnt from so many `slots`. `signal_share` is 1 for exact values."""
        exact_slots = max(slots, 1) / (_NOISY_SLOTS - (_NOISY_SLOTS - 1) * signal_share)
        change = _HOURLY_CHANGE / np.sqrt((1 + exact_slots / _FADING_SLOTS) * stations**0.7)
        return cls(1 + _DOUBLING_SLOTS / exact_slots, float(change) * nonnegative)

    def widen(
        self, warp: Warp, warped: Floats, variance: Floats, distances: Integers | int
    ) -> Floats:
        """The `variance` of `warped` estimates that are `distances` slots from any value."""
        walk = 1 + np.minimum(distances, _LONGEST_WALK)
        change = self.change * np.maximum(warp.undo(warped), 0) * warp.slope(warped)
        widened: Floats = self.scale * variance + walk * change**2
        return widened


def distances_to(seen: Flags) -> Integers:
    """How many slots each is from the nearest that is `seen`, along the last axis."""
    slots = np.arange(seen.shape[-1], dtype=np.int32)
    far = len(slots) + _LONGEST_WALK
    before, after = (
        slots - np.maximum.accumulate(np.where(flags, slots, -far), axis=-1)
        for flags in (seen, seen[..., ::-1])
    )
    distances: Integers = np.minimum(before, after[..., ::-1])
    return distances
