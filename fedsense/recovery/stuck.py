"""Stuck sensors: those that vary only by their noise, while their peers move or lie far off.

Arrays are (stations, hours) in the readings' unit, with NaN in gaps. The limits were set on ten
months of six pollutants at twelve Beijing stations, so that about 1% of station-weeks hold a
`likely` stretch. For NO2 under noise it is 5%.
"""

from typing import NamedTuple

import numpy as np

from fedsense.arrays import Flags, Floats
from fedsense.recovery.hourly import trailing_sums
from fedsense.recovery.peers import median
from fedsense.recovery.solver import Observed
from fedsense.recovery.stretches import Stretches

_SHORTEST_REPEAT = 12  # exact values
_USUAL_RUNS = 6  # how many times its value's usual run a stuck one lasts
_RESOLUTIONS = 4  # steps of the readings by which the peers must differ from a stuck value

_POOLED = 4  # hours in a mean, which keeps the weather's slow changes and loses much of the noise
_SPANS = (12, 18, 44, 92)  # of such means: within a day, and then two and four days
_MOVEMENT = 16.0  # how many times the noise's variance the peers must move in 20 hours
_ABOVE_DEAD = 13.5  # standard errors by which the peers must be above a sensor that reads 0

_CERTAINTY = 4.0  # how many times the evidence for `likely` makes it `certain`


class Stuck(NamedTuple):
    likely: Flags
    """Enough to keep a value from the neighbours, and to tell the operator."""
    certain: Flags
    """Enough to replace it."""


def find_stuck(hourly: Observed, reference: Floats, nonnegative: bool) -> Stuck:
    """`reference` is what each sensor should read, such as the `consensus` of its peers."""
    exact = np.where(hourly.noise_scales == 0, hourly.values, np.nan)
    evidence = _repeats(exact, reference, nonnegative)
    if hourly.noise_scales.any():
        evidence = np.maximum(evidence, _only_noise(hourly, reference, nonnegative))
    return Stuck(evidence >= 1, evidence >= _CERTAINTY)


def _repeats(values: Floats, reference: Floats, nonnegative: bool) -> Floats:
    """The evidence in runs of one exact value that are far longer than its runs usually are."""
    seen, evidence = ~np.isnan(values), np.zeros(values.shape)
    flat, rows = values[seen], np.nonzero(seen)[0]
    steps = np.abs(np.diff(flat, prepend=np.inf))
    steps[np.diff(rows, prepend=-1) != 0] = np.inf
    starts = np.flatnonzero(steps)
    lengths, levels = np.diff(starts, append=len(flat)), flat[starts]
    long = lengths >= _SHORTEST_REPEAT
    if not long.any():
        return evidence
    for level in set(levels[long]):
        # Instruments rest at their detection limit, so each value has its own usual run.
        runs = np.sort(np.append(lengths[levels == level], np.ones(8)))
        long &= (levels != level) | (lengths >= _USUAL_RUNS * runs[3 * len(runs) // 4])
    changes = np.sort(steps[(steps > 0) & (steps < np.inf)])
    apart = np.abs(flat - reference[seen])
    least = _RESOLUTIONS * changes[len(changes) // 20] if changes.size else 0.0
    judged, differing, far, very_far = (
        np.add.reduceat(part, starts, dtype=int)
        for part in (~np.isnan(apart), apart > 0, apart > least, apart > _CERTAINTY * least)
    )
    moves = np.abs(np.diff(reference[seen], prepend=np.nan)) > 0
    moving = np.add.reduceat(moves, starts, dtype=int) > 3
    outvoted = (2 * differing > judged) & (far >= 3) & moving
    # With nothing to compare it with, it must last a day, and not be the 0 of a dry spell.
    alone = (judged < 3) & (lengths >= 2 * _SHORTEST_REPEAT) & (changes.size > 0)
    alone &= (levels != 0) | (not nonnegative)
    weight = np.where(very_far >= 3, _CERTAINTY, lengths / _SHORTEST_REPEAT)
    evidence[seen] = np.repeat(weight * (long & (outvoted | alone)), lengths)
    return evidence


def _only_noise(hourly: Observed, reference: Floats, nonnegative: bool) -> Floats:
    """The evidence in spans that a constant fits to within the noise, and the peers do not."""
    seen = (hourly.noise_scales > 0) & ~np.isnan(hourly.values + reference)
    # In noise scales about the peers' median, and bounded, to keep the running sums precise.
    unit = np.maximum(hourly.noise_scales.max(axis=1, keepdims=True), 1e-30)
    zero = -np.nan_to_num(median(reference))[:, None] / unit
    series = hourly.values / unit + zero, reference / unit + zero, hourly.noise_scales / unit
    own, peers, scales = np.where(seen, np.clip(series, -1e5, 1e5), 0)
    counts = np.maximum(trailing_sums(seen, _POOLED), 1)
    means, peers, noise = (
        trailing_sums(np.array([own, peers, 2 * scales**2]), _POOLED) * seen / counts
    )
    sums = np.cumsum(
        [seen, means, peers, means**2, peers**2, means * peers, noise / counts], axis=-1
    )
    evidence = np.zeros(seen.shape)
    for span in _SPANS:
        totals = sums.copy()
        totals[..., span:] -= sums[..., :-span]
        still, weights = _are_still(totals), np.zeros(seen.shape)
        zeros = zero[np.nonzero(still)[0], 0] if nonnegative else None
        weights[still] = _weigh_spans(totals[:, still], zeros)
        for grade in (1, _CERTAINTY):
            if (alarms := still & (weights >= grade)).any():
                ends = Stretches(seen, still).any(alarms)
                spans = trailing_sums(ends[:, ::-1], span + _POOLED - 1)[:, ::-1] > 0
                # Unusually large noise leaves holes between spans, and a span's ends may reach
                # past the stuck values.
                coming = trailing_sums(spans[:, ::-1], _SPANS[0])[:, ::-1] > 0
                spans |= coming & (trailing_sums(spans, _SPANS[0]) > 0)
                found = Stretches(seen, spans)
                level = found.sums(own) / np.maximum(found.lengths(), 1)
                spans &= seen & (np.abs(own - level) < 10 * scales)
                evidence = np.maximum(evidence, grade * spans)
    return evidence


def _are_still(totals: Floats) -> Flags:
    """Which spans vary by less than two standard errors above the variance of the noise alone."""
    count = np.maximum(totals[0], 1)
    level, square, noise = totals[[1, 3, 6]] / count
    still: Flags = (count >= 10) & (square - level**2 < noise * (1 + 2 * np.sqrt(6 / count)))
    return still


def _weigh_spans(totals: Floats, zero: Floats | None) -> Floats:
    """The evidence that still spans are stuck. A concentration has a `zero`."""
    count = totals[0]
    level, peer_level, square, peer_square, product, noise = totals[1:] / count
    variance, movement = square - level**2, peer_square - peer_level**2
    following = product - level * peer_level
    needed = _MOVEMENT * (20 / np.minimum(count, 44)) ** 1.5 * np.maximum(variance, noise) + 1e-12
    if zero is None:
        return np.asarray((movement - 2 * following) / needed)
    level, peer_level, error = level - zero, peer_level - zero, np.sqrt(noise * _POOLED / count)
    # A station in cleaner air than its peers moves less, in proportion.
    gain = np.clip(level / np.maximum(peer_level, 1e-12), 0, 1)
    weights = (gain**2 * movement - 2 * gain * following) / needed
    dead = (level < 2 * error) * (peer_level / (_ABOVE_DEAD * error + 1e-12)) ** 4
    pinned = _CERTAINTY * (level > 3 * peer_level + 30 * error)
    return np.asarray(
        np.maximum(weights, (count >= 15) * np.maximum(dead * (peer_level > 0), pinned))
    )
