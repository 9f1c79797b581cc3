"""Learning the correction, testing it on held-back readings, and applying it."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from typing import NamedTuple

import numpy as np

from fedsense.arrays import Flags, Floats, Integers
from fedsense.recovery.auto.warp import quantile
from fedsense.recovery.evidence import hold_back, is_real_gain, runs_of
from fedsense.recovery.other_signals.clues import KNEE, Clues, Other, gather_clues
from fedsense.recovery.other_signals.examples import hide_alike
from fedsense.recovery.series import (
    Cells,
    Scale,
    least_deviations,
    neighbour_weights,
    roughly_filled,
)
from fedsense.timeline.window import Window

Refill = Callable[[Flags], Floats]
"""Gives the solver's estimate (3, stations, slots) when these cells are hidden from it."""

_ROUNDS, _SHARE = 6, 0.14  # of hiding, and the share of the readings that each hides
_ENOUGH_EXAMPLES = 60_000  # a bound on the cost
_FEWEST_EXAMPLES = 200  # a judgement: a few for each term of the linear model
_FEWEST_FOR_TREES = 4_000  # a judgement: with fewer, their leaves are too small
_TESTED = 8  # one part of the window in so many is kept from the learning, to test on
_MOST_SIGNALS = 10  # a bound on the cost
_WORTH = 0.01  # of the error
_AT_ONCE = 200_000  # cells, to bound the memory of their clues


@dataclass(frozen=True)
class Correction:
    """What was learnt of one signal at some stations. It holds for any window of those stations."""

    scale: Scale
    others: dict[str, Scale]
    """The signals that it draws on, closest first."""
    weights: Floats
    """(stations, stations): of each station's neighbours."""
    nonnegative: bool
    coefficients: Floats
    trees: Callable[[Floats], Floats] | None = None
    narrowing: float = 1.0
    """Of the intervals, which then hold as many readings as the solver's did."""
    gain: float = 0.0
    """The share of the absolute error that it removed, on readings that it didn't learn from."""

    def apply(
        self,
        values: Floats,
        estimate: Floats,
        others: Mapping[str, Other],
        window: Window,
        where: Flags | None = None,
    ) -> Floats:
        """`estimate` (3, stations, slots), corrected in the gaps of `values` (stations, slots), or
        in those of them that are `where`.

        It stays as it is at a station with no values, or if a signal that it needs has none.
        """
        known, corrected = np.isfinite(values), estimate.copy()
        if not all(
            name in others and np.isfinite(others[name].values).any() for name in self.others
        ):
            return corrected
        wanted = ~known & known.any(axis=1, keepdims=True)
        gaps = np.flatnonzero(wanted if where is None else wanted & where)
        scaled = self.scale.apply(estimate)
        for start in range(0, len(gaps), _AT_ONCE):
            rows, slots = np.divmod(gaps[start : start + _AT_ONCE], values.shape[1])
            clues = self._clues(values, scaled, Cells(known, rows, slots), others, window)
            before = scaled[:, rows, slots]
            moved = before[0] + self._shift(clues) + self.narrowing * (before - before[0])
            corrected[:, rows, slots] = self.scale.undo(moved)
        if self.nonnegative:
            corrected[:, wanted] = np.maximum(corrected[:, wanted], 0)
        return corrected

    def _clues(
        self,
        values: Floats,
        scaled: Floats,
        cells: Cells,
        others: Mapping[str, Other],
        window: Window,
    ) -> Clues:
        own, drawn = self.scale.apply(values), [(others[n], s) for n, s in self.others.items()]
        return gather_clues(own, scaled, cells, drawn, self.weights, self.scale, window)

    def _shift(self, clues: Clues) -> Floats:
        linear: Floats = clues.terms @ self.coefficients
        return linear if self.trees is None else linear + self.trees(_features(clues, linear))


class Examples(NamedTuple):
    """A row for each hidden cell. `estimate` is (cells, 3), and it and `truth` are scaled."""

    terms: Floats
    features: Floats
    estimate: Floats
    truth: Floats
    slots: Integers
    runs: Integers

    def take(self, rows: Flags) -> "Examples":
        return Examples(*(part[rows] for part in self))  # type: ignore[arg-type]


def learn(
    values: Floats,
    refill: Refill,
    others: Mapping[str, Other],
    window: Window,
    *,
    nonnegative: bool,
    trees: bool = True,
) -> Correction | None:
    """The correction of `values` (stations, slots), or None unless held-back readings gain by it.

    `values` has NaN in gaps and in place of suspect readings. `others` are the other signals at
    the same stations and slots. A device passes its one station, and no `trees`.
    """
    known = np.isfinite(values)
    usable = {
        name: other
        for name, other in others.items()
        if np.sum(np.isfinite(other.values) & known) >= _FEWEST_EXAMPLES
        and np.ptp(other.filled) > 0
    }
    if not usable:
        return None
    scale = Scale.of(values, KNEE)
    filled = roughly_filled(scale.apply(values))
    likeness = {n: _likeness(filled, o.scale.apply(o.filled)) for n, o in usable.items()}
    closest = {n: usable[n] for n in sorted(usable, key=lambda n: -likeness[n])[:_MOST_SIGNALS]}
    scales = {name: other.scale for name, other in closest.items()}
    blank = Correction(scale, scales, neighbour_weights(filled), nonnegative, np.empty(0))
    examples = _examples(blank, values, refill, closest, window)
    if examples is None:
        return None

    is_tested = examples.slots * _TESTED**2 // window.slots % _TESTED == _TESTED // 2
    taught, tested = examples.take(~is_tested), examples.take(is_tested)
    if min(len(taught.truth), _TESTED * len(tested.truth)) < _FEWEST_EXAMPLES:
        return None
    value = taught.estimate[:, 0]
    slopes = scale.undo(value + 0.05) - scale.undo(
        value - 0.05
    )  # errors count in the signal's unit
    slopes /= slopes.mean()
    ridge = 1e-3 + taught.terms.shape[1] / len(np.unique(taught.runs))
    coefficients = least_deviations(taught.terms, taught.truth - value, slopes, ridge, passes=6)
    candidates = [replace(blank, coefficients=coefficients)]
    if trees and len(value) >= _FEWEST_FOR_TREES and _has_trees():
        from fedsense.recovery.other_signals.trees import fit_trees

        linear = taught.terms @ coefficients
        features = _features(Clues(taught.terms, taught.features), linear)
        boosted = fit_trees(features, taught.truth - value - linear, slopes)
        candidates.append(replace(candidates[0], trees=boosted))
    passed = filter(None, (_tested(candidate, tested) for candidate in candidates))
    return max(passed, key=lambda correction: correction.gain, default=None)


def _examples(
    blank: Correction, values: Floats, refill: Refill, others: Mapping[str, Other], window: Window
) -> Examples | None:
    known, rounds, count = np.isfinite(values), [], 0
    for seed in range(1, _ROUNDS + 1):
        hidden = hold_back(known, seed, _SHARE)
        if not hidden.any() or count >= _ENOUGH_EXAMPLES:
            break
        shown = hide_alike(others, known, hidden, seed)
        scaled, cells = (
            blank.scale.apply(refill(hidden)),
            Cells(known & ~hidden, *np.nonzero(hidden)),
        )
        clues = blank._clues(np.where(hidden, np.nan, values), scaled, cells, shown, window)
        truth, runs = blank.scale.apply(values[hidden]), count + runs_of(hidden)
        rounds.append(Examples(*clues, scaled[:, hidden].T, truth, cells.slots, runs))
        count += len(truth)
    return Examples(*map(np.concatenate, zip(*rounds, strict=True))) if rounds else None


def _tested(correction: Correction, examples: Examples) -> Correction | None:
    """The correction with its gain and its intervals, if that gain is real and worth having."""
    value, low, high = examples.estimate.T
    moved = value + correction._shift(Clues(examples.terms, examples.features))
    undo, runs = correction.scale.undo, np.unique(examples.runs, return_inverse=True)[1]
    before, after = (
        np.bincount(runs, np.abs(undo(examples.truth) - undo(own))).astype(float)
        for own in (value, moved)
    )
    if not is_real_gain(before, after) or after.sum() > (1 - _WORTH) * before.sum():
        return None

    def reach(errors: Floats) -> float:
        """How many times their width the intervals need, to hold 90% of these errors."""
        widths = np.where(errors > 0, high - value, value - low)
        return float(quantile(np.abs(errors) / np.maximum(widths, 1e-9), 0.9))

    narrowing = reach(examples.truth - moved) / max(reach(examples.truth - value), 1e-9)
    gain = float(1 - after.sum() / before.sum())
    return replace(correction, narrowing=float(np.clip(narrowing, 0.2, 1)), gain=gain)


@cache
def _has_trees() -> bool:
    try:
        import_module("fedsense.recovery.other_signals.trees")
    except (ImportError, OSError) as error:
        logging.getLogger(__name__).warning(
            "LightGBM didn't load (%s), so other signals are used linearly, which gains about half "
            "as much. It needs OpenMP: libgomp1 on Debian, or libomp on macOS",
            error,
        )
        return False
    return True


def _likeness(one: Floats, other: Floats) -> float:
    """How alike two signals' quick changes are, apart from those that all the stations share."""
    first, second = (
        np.diff(own - (own.mean(axis=0) if len(own) > 1 else 0)).ravel() for own in (one, other)
    )
    return float(abs(first @ second) / (np.sqrt((first @ first) * (second @ second)) + 1e-12))


def _features(clues: Clues, linear: Floats) -> Floats:
    return np.column_stack([clues.features, linear.astype(np.float32)])
