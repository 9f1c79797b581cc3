"""Local episodes: stretches in which one station departs from its peers, as in a plume or a fault.

Arrays are (stations, slots) on the warped scale, with NaN in gaps. The limits were set on Beijing's
PM2.5 of 2015 and its CO. They catch about 98% of plumes of 30 excursions, and hold back about 1%
of other values.
"""

from typing import NamedTuple

import numpy as np

from fedsense.arrays import Flags, Floats, Integers
from fedsense.recovery.auto.model import PeerBaseline
from fedsense.recovery.hourly import trailing_sums
from fedsense.recovery.peers import hold, median, peer_quantiles, quantiles
from fedsense.recovery.stretches import Stretches

# In standard deviations of a station about its peers.
_FAR, _STILL_FAR = 5.0, 2.0
_JUMP, _STILL_RAISED = 4.0, 1.0
_POOLED_FAR, _POOLED = 3.0, 4  # for a mean of so many values

_EIGHTIETH = 1.5  # the 80% point of these heavy-tailed departures, over the width of their middle
_LEAST_SCATTER = (
    0.03  # of the region's spread: identical feeds must not make every change an episode
)


class Comparison(NamedTuple):
    """Each value beside those of its station's peers in the same slot."""

    departures: Floats
    """From their median."""
    disagreement: Floats
    """The variance among them, from their quartiles."""
    voters: Integers


def compare(heights: Floats, peers: Integers, outvoted: Flags | bool = False) -> Comparison:
    """The `outvoted` values have no say in judging the others."""
    votes = np.where(outvoted, np.nan, heights)
    (low, middle, high), voters = peer_quantiles(votes, peers, [0.25, 0.5, 0.75])
    return Comparison(heights - middle, (high - low) ** 2 / 2, voters)


def learn_baseline(warped: Floats, peers: Integers) -> PeerBaseline:
    levels = np.nan_to_num(median(warped - median(warped.T)))
    departures = compare(warped - levels[:, None], peers).departures
    # From the 80% point, since readings in whole numbers often agree exactly.
    scatters = quantiles(np.abs(departures), [0.8])[0][0] / _EIGHTIETH
    typical = max(float(np.nan_to_num(median(scatters))), _LEAST_SCATTER)
    # One that was sick for most of the window gets little more room than the rest.
    scatters = np.clip(np.nan_to_num(scatters, nan=np.inf), typical / 2, 2 * typical)
    # A scatter measured on fewer than a dozen values may well be twice as large.
    counts = np.maximum((~np.isnan(departures)).sum(axis=1), 1)
    return PeerBaseline(peers, levels, scatters * (1 + 12 / counts))


def find_episodes(
    heights: Floats,
    beside: Comparison,
    noise: Floats,
    baseline: PeerBaseline,
    ongoing: Flags,
    nonnegative: bool,
) -> Flags:
    """Stretches far from the peers, and those above them that begin or end with a jump.

    `heights` are the values less their stations' levels, and `beside` is their comparison. The
    `ongoing` values were found to be in an episode before, when its start was still in view.
    """
    seen, usual = ~np.isnan(heights), baseline.scatters[:, None] ** 2

    def sized(beside: Comparison, variance: Floats) -> Floats:
        few = 1 + 2 / np.maximum(beside.voters, 1) ** 2
        sizes: Floats = beside.departures / np.sqrt(variance * few + beside.disagreement)
        return sizes

    sizes = sized(beside, usual)
    outvoted = (np.abs(sizes) > _FAR) & (beside.voters >= 2)
    at = np.flatnonzero(outvoted.any(axis=0))
    sizes[:, at] = sized(compare(heights[:, at], baseline.peers, outvoted[:, at]), usual)
    sizes = hold(sizes)  # An episode goes on while the peers are silent.
    changes = np.diff(heights, axis=1, prepend=np.nan)
    steps = compare(changes, baseline.peers, outvoted | np.roll(outvoted, 1, axis=1))
    jumps = steps.departures / np.sqrt(usual / 2 + noise + steps.disagreement)
    edges = ongoing | (jumps > _JUMP)
    edges[:, :-1] |= jumps[:, 1:] < -_JUMP
    # Of two concentrations that differ, the higher is the likelier to be in a plume.
    below = (sizes < -_STILL_FAR) & ((beside.voters != 1) | (not nonnegative))
    far_below = sizes < -_FAR
    if noise.any():
        # Noise hides a sensor that has dropped to nothing, but not from a mean of a few hours.
        counts = np.maximum(trailing_sums(seen, _POOLED), 1)
        means = trailing_sums(np.nan_to_num(heights), _POOLED) / counts
        pooled = compare(np.where(seen, means, np.nan), baseline.peers, outvoted)
        variance = usual * np.maximum(1 - noise / usual * (1 - 1 / counts), 1 / 3)
        far_below |= sized(pooled, variance) < -_POOLED_FAR
    return (
        Stretches(seen, sizes > _STILL_RAISED).any(edges)
        | Stretches(seen, sizes > _STILL_FAR).any(sizes > _FAR)
        | Stretches(seen, below).any(far_below)
    )
