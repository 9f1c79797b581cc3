"""The rules for each kind of quantity, which files and live sensors share.

They say how readings become a slot's value, and how those values go to the plain scale that the
solver models, and back:

    plain = to_plain(kind, values)
    estimate = from_plain(kind, [solve(part) for part in plain.parts], values)

`values` is (sensors, slots), with NaN in gaps. An estimate is (3, sensors, slots): the value, and
the low and high ends of its 90% interval.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedsense.arrays import Flags, Floats, Integers
from fedsense.readings.signals import Kind

_RESET = 0.1  # a total that loses over this share has been reset, as Home Assistant holds
_NOISE_REACH = 6.0  # Laplace scales. The noise on a reading passes it once in 400


class Tally(NamedTuple):
    """What a device keeps of an open slot: two running sums and the number of readings."""

    first: float = 0.0
    second: float = 0.0
    readings: int = 0

    def add(self, kind: Kind, reading: float) -> "Tally":
        """Readings of a running total must come in time order."""
        first, second = map(float, _terms(kind, np.array(reading, float)))
        before = 0.0 if kind == "total" else self.first
        return Tally(before + first, self.second + second, self.readings + 1)

    def value(self, kind: Kind) -> float:
        return float(_from_sums(kind, *np.array(self, float)))


def slot_values(kind: Kind, readings: Floats, places: Integers, slots: int) -> Floats:
    """(slots,): the value of each slot, NaN if it has none, from finite `readings` in time order.

    `places` has each reading's slot. A slot whose readings are all one number gets that number
    exactly, except that amounts add up.
    """
    last = np.full(slots, np.nan)
    last[places] = readings
    if kind == "total":
        return last
    terms = *_terms(kind, readings), np.ones_like(readings)
    values = _from_sums(kind, *np.array([np.bincount(places, term, slots) for term in terms]))
    if kind == "amount":
        return values
    return np.where(np.bincount(places, readings != last[places], slots) > 0, values, last)


def _terms(kind: Kind, readings: Floats) -> tuple[Floats, Floats]:
    if kind == "angle":
        return np.cos(np.radians(readings)), np.sin(np.radians(readings))
    first = 10 ** (np.clip(readings, -2000, 2000) / 10) if kind == "decibels" else readings
    return first, np.zeros_like(readings)


def _from_sums(kind: Kind, first: Floats, second: Floats, count: Floats) -> Floats:
    count = np.where(count > 0, count, np.nan)
    if kind == "angle":
        return _direction(first / count, second / count)
    if kind == "decibels":
        return 10 * np.log10(first / count)
    return first / count if kind in ("level", "rate") else np.where(count > 0, first, np.nan)


def difference(kind: Kind, one: Floats, other: Floats) -> Floats:
    """`one - other`, which for angles is the shorter way round."""
    return (one - other + 180) % 360 - 180 if kind == "angle" else one - other


class Plain(NamedTuple):
    """What the solver is given: `parts` is (parts, sensors, slots), each part a model of its own.

    An angle has two parts, its cosine and sine. A running total has one, each slot's increase.
    `screened` says whether a reading that stands out is a sign of a fault, which a shower is not.
    """

    parts: Floats
    nonnegative: bool
    noise_scale: float
    screened: bool


def to_plain(
    kind: Kind, values: Floats, *, nonnegative: bool = False, noise_scale: float = 0.0
) -> Plain:
    """`noise_scale` is that of the Laplace noise in `values`."""
    if kind == "angle":
        # Each part takes half of the variance that the noise adds to the angle.
        scale = float(np.radians(noise_scale)) / np.sqrt(2)
        return Plain(np.array(_terms(kind, values)), False, scale, screened=False)
    if kind == "total":
        increases = np.array([_increases(own, noise_scale) for own in values])
        return Plain(increases[None], True, noise_scale * np.sqrt(2), screened=False)
    is_amount = kind in ("amount", "rate")
    return Plain(values[None], nonnegative or is_amount, noise_scale, screened=not is_amount)


def from_plain(
    kind: Kind, estimates: Sequence[Floats], values: Floats, *, noise_scale: float = 0.0
) -> Floats:
    """The estimate in the readings' own terms, from the solver's estimate of each part.

    An angle's value is from 0 to 360. The ends of its interval may lie past those, so that low,
    value and high stay in order. A running total is NaN at a sensor that has no reading.
    """
    estimate = np.asarray(estimates[0])
    if kind == "angle":
        estimate = _angles(estimate, np.asarray(estimates[1]))
    elif kind == "total":
        rows = [_totals(estimate[:, n], own, noise_scale) for n, own in enumerate(values)]
        estimate = np.stack(rows, axis=1)
    elif kind in ("amount", "rate"):
        estimate = _amounts(estimate, values, noise_scale)
    else:
        return estimate
    return estimate if noise_scale else np.where(np.isfinite(values), values, estimate)


def _direction(cosine: Floats, sine: Floats) -> Floats:
    # Rounding keeps a hair west of north from becoming 360.
    return np.asarray(np.round(np.degrees(np.arctan2(sine, cosine)), 9) % 360)


def _angles(cosine: Floats, sine: Floats) -> Floats:
    value, length = _direction(cosine[0], sine[0]), np.hypot(cosine[0], sine[0])
    error = np.hypot(cosine[2] - cosine[1], sine[2] - sine[1]) / (2 * np.sqrt(2))
    # The angle that the error subtends, which tends to the 162° that hold 90% of random angles.
    reach = 162 / 90 * np.degrees(np.arctan2(error, 162 / 90 * length))
    return np.array([value, value - reach, value + reach])


def _is_reset(before: Floats, after: Floats, noise_scale: float) -> Flags:
    return before - after > np.maximum(_RESET * np.abs(before), 2 * _NOISE_REACH * noise_scale)


def _increases(totals: Floats, noise_scale: float) -> Floats:
    """(slots,): how much each slot added. It is unknown after a gap and at a reset."""
    known = np.flatnonzero(np.isfinite(totals))
    before, after, apart = totals[known[:-1]], totals[known[1:]], np.diff(known)
    usable = ~_is_reset(before, after, noise_scale)
    if np.sum(apart == 1) >= 0.1 * len(apart):  # or else the mean increase over each gap must do
        usable &= apart == 1
    increases = np.full(len(totals), np.nan)
    increases[known[1:][usable]] = ((after - before) / apart)[usable]
    return increases


def _totals(increases: Floats, totals: Floats, noise_scale: float) -> Floats:
    """(3, slots). What a gap is known to have added is shared out as the `increases` say."""
    slots, known = np.arange(len(totals)), np.flatnonzero(np.isfinite(totals))
    if not known.size:
        return np.full(increases.shape, np.nan)
    anchors = _rising(totals[known], noise_scale) if noise_scale else totals[known]
    left = np.maximum(np.searchsorted(known, slots, "right") - 1, 0)
    right = np.minimum(np.searchsorted(known, slots), len(known) - 1)
    start, end = anchors[left], anchors[right]
    added = np.cumsum(np.maximum(increases, 0), axis=1)
    estimate = start + added - added[:, known[left]]  # holds past either end, and up to a reset
    estimate[1:] = np.sort(estimate[1:], axis=0)
    estimate = np.maximum(estimate, min(0.0, anchors.min()))

    at = np.flatnonzero((left < right) & ~_is_reset(start, end, noise_scale))
    first, last, start, end = known[left[at]], known[right[at]], start[at], end[at]
    expected = added[0, last] - added[0, first]
    even = (at - first) / (last - first)
    share = np.divide(added[0, at] - added[0, first], expected, out=even, where=expected > 0)
    value = start + share * (end - start)
    # The error grows with the distance from the nearer reading, as a bridge's sag does.
    uncertainty = (added[2] - added[1]) / 2
    behind, ahead = uncertainty[at] - uncertainty[first], uncertainty[last] - uncertainty[at]
    reach = behind * ahead / np.maximum(behind + ahead, np.finfo(float).tiny)
    ends = np.minimum(start, end), np.maximum(start, end)
    estimate[:, at] = np.clip([value, value - reach, value + reach], *ends)
    return np.asarray(estimate + np.log(10) * noise_scale * np.array([[0], [-1], [1]]))


def _rising(totals: Floats, noise_scale: float) -> Floats:
    """The nearest series to noisy `totals` that falls only at their resets."""
    from scipy.optimize import isotonic_regression  # slow to load, and a device has no noisy view

    resets = np.flatnonzero(_is_reset(totals[:-1], totals[1:], noise_scale)) + 1
    return np.concatenate([isotonic_regression(run).x for run in np.split(totals, resets)])


def _amounts(estimate: Floats, values: Floats, noise_scale: float) -> Floats:
    """A slot is dry unless most readings around it, in time and at other sensors, are wet."""
    known = np.isfinite(values)
    wet = np.where(known, values, 0) > _NOISE_REACH / 2 * noise_scale
    slots, heard = np.arange(values.shape[1]), known.sum(axis=0)
    own = np.zeros(values.shape)
    for row in np.flatnonzero(known.any(axis=1)):
        at = slots[known[row]]
        away = np.abs(slots - at[np.rint(np.interp(slots, at, np.arange(len(at)))).astype(int)])
        nearness = 0.9**away  # showers pass, so a wet reading says little of a long gap
        own[row] = np.interp(slots, at, wet[row, at]) * nearness
    others = wet.sum(axis=0) / np.maximum(heard, 1)
    chance = np.where(known, wet, (own + 2 * others) / np.where(heard > 0, 3, 1))
    value, low, high = np.maximum(estimate, 0)
    return np.array([value * (chance > 0.5), low * (chance > 0.95), high])
