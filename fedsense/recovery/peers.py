"""Each station's peers, and what they read. Screening and health judge a sensor by them.

Nothing here uses the fitted model, which a sick sensor may already have bent.
"""

from collections.abc import Sequence

import numpy as np

from fedsense.arrays import Flags, Floats, Integers
from fedsense.readings.stations import Station
from fedsense.recovery.regions import distances_km

PEERS = 8
"""Enough to outvote three sick sensors, and few enough to be near."""
_HELD = 6  # slots, which bridges the usual outage of a whole network


def choose_peers(
    stations: Sequence[Station], values: Floats, among: Flags | None = None
) -> Integers:
    """(stations, peers): the rows of the nearest other stations.

    If they are chosen `among` a few, one of those may have itself as its last peer.

    Where positions are unknown, those whose `values` (stations, slots) move most alike are taken.
    """
    signs = np.nan_to_num(np.sign(values - median(values)[:, None]))
    agreement = signs @ signs.T / (np.abs(signs) @ np.abs(signs).T + 10)
    distances = distances_km(stations)
    remoteness = np.where(np.isnan(distances), 1e5 - agreement, distances)
    np.fill_diagonal(remoteness, 1e6)
    count = len(stations) - 1
    if among is not None:
        remoteness[:, ~among], count = np.inf, int(among.sum())
    return np.argsort(remoteness, axis=1, kind="stable")[:, : min(PEERS, count)]


def consensus(values: Floats, peers: Integers) -> Floats:
    """(stations, slots): the median of each station and its peers.

    A station has a vote of its own, so that of three, one that is sick never decides. With
    fewer than three votes the last median holds for a few slots, and then there is NaN.
    """
    voters = np.column_stack([np.arange(len(values)), peers])
    (middle,), counts = peer_quantiles(values, voters, [0.5])
    return hold(np.where(counts >= 3, middle, np.nan))


def hold(series: Floats) -> Floats:
    """(stations, slots), with each value carried on through the first few NaN after it."""
    slots = np.arange(series.shape[1])
    latest = np.maximum.accumulate(np.where(np.isnan(series), -_HELD - 1, slots), axis=1)
    held = np.take_along_axis(series, np.maximum(latest, 0), axis=1)
    return np.where(slots - latest <= _HELD, held, np.nan)


def peer_quantiles(
    values: Floats, rows: Integers, shares: Sequence[float]
) -> tuple[list[Floats], Integers]:
    """As `quantiles`, among each station's `rows` of the `values` (stations, slots)."""
    votes = values.astype(np.float32)[rows.T]  # twice as fast, and plenty for a comparison
    # An odd-even sort of all the cells at once, since NumPy's would take them one by one.
    for turn in range(len(votes)):
        first, second = votes[turn % 2 : -1 : 2], votes[turn % 2 + 1 :: 2]
        lower = np.fmin(first, second)
        np.maximum(first, second, out=second)  # so NaN goes to the end
        first[:] = lower
    return _of_ordered(votes, shares)


def median(values: Floats) -> Floats:
    """Along the last axis, leaving out NaN, and NaN where there is nothing else."""
    return quantiles(values, [0.5])[0][0]


def quantiles(values: Floats, shares: Sequence[float]) -> tuple[list[Floats], Integers]:
    """Quantiles along the last axis of the values that are not NaN, and how many those are.

    `numpy.nanquantile` gives the same, but loops over rows in Python.
    """
    return _of_ordered(np.moveaxis(np.sort(values), -1, 0), shares)


def _of_ordered(ordered: Floats, shares: Sequence[float]) -> tuple[list[Floats], Integers]:
    """Quantiles and counts along the first axis, which is in order and has any NaN last."""
    size = len(ordered)
    counts = size - np.isnan(ordered).sum(axis=0, dtype=np.min_scalar_type(size)).astype(np.intp)
    if not size:
        return [counts + np.nan for _ in shares], counts
    flat, cells, found = ordered.ravel(), np.arange(counts.size).reshape(counts.shape), []
    for share in shares:
        positions = share * np.maximum(np.arange(size + 1) - 1, 0)  # for each count
        low, high = (
            flat.take(cells + (end(positions).astype(np.intp) * counts.size).take(counts))
            for end in (np.floor, np.ceil)
        )
        found.append(low + (high - low) * (positions % 1).take(counts))
    return found, counts
