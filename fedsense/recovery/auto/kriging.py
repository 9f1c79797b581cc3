"""Smoothness in space: what a sensor's factor is likely to be, given its neighbours'.

Each column of P is a Gaussian process over the stations' positions, with the range and the
unshared part that fit it best. With no positions, that is the other sensors' mean and variance.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product

import numpy as np

from fedsense.arrays import Flags, Floats
from fedsense.readings.stations import Station
from fedsense.recovery.regions import distances_km

# The grid that is searched, from a field that is smooth across the region to none at all.
_RANGES = (0.1, 0.3, 1.0, 3.0)  # in median distances
_UNSHARED = (0.01, 0.1, 0.4, 0.99)  # shares of the variance that no neighbour has


def smooth_kernel(stations: Sequence[Station]) -> Floats:
    """(stations, stations): the covariance of a field of variance 1 that is smooth in space."""
    kernel = 0.3 + 0.7 * np.exp(-_relative_distances(stations))
    # Without positions all modes but the first tie; a fixed jumble of them favours no sensor.
    jumble = np.random.default_rng(0).standard_normal(kernel.shape) / len(kernel)
    covariance: Floats = kernel + 1e-3 * jumble @ jumble.T
    return covariance


def leading_modes(covariance: Floats, rank: int) -> Floats:
    """(stations, rank): the factors that best reproduce `covariance`."""
    sizes, modes = np.linalg.eigh(covariance)
    leading = (modes * np.sqrt(np.maximum(sizes, 1e-6)))[:, ::-1][:, :rank]
    factors: Floats = leading * np.copysign(1, leading[0])
    return factors


def krige(
    stations: Sequence[Station], factors: Floats, variances: Floats, known: Flags
) -> tuple[Floats, Floats]:
    """The mean and variance of each entry of `factors`, predicted from the other `known` rows.

    `variances` say how well the known rows were measured. All are (stations, columns).
    """
    middle = factors[known].mean(axis=0)
    means, spreads = np.tile(middle, (len(factors), 1)), np.ones(factors.shape)
    if known.sum() < 3:
        return means, spreads * (0.3 * middle**2 + factors[known].var(axis=0) + 0.1)
    centred = factors[known] - middle
    kernels, inverses = _kernels(tuple(stations), known.tobytes())
    # The first axis runs over the grid.
    weights, left_out = inverses @ centred, np.diagonal(inverses, axis1=1, axis2=2)[..., None]
    sizes = (weights**2 / left_out + variances[known] * left_out).mean(axis=1) + 1e-8
    best = (np.log(sizes) - np.log(left_out).mean(axis=1)).argmin(axis=0)
    for choice in set(best.tolist()):
        columns, across = best == choice, kernels[choice]
        predicted = across @ weights[choice]
        unexplained = 1 - (across @ inverses[choice] * across).sum(axis=1)
        predicted[known] = centred - weights[choice] / left_out[choice]
        unexplained[known] = 1 / left_out[choice, :, 0]
        means[:, columns] = (middle + predicted)[:, columns]
        spreads[:, columns] = np.outer(unexplained, sizes[choice, columns])
    return means, spreads


@lru_cache(maxsize=4)  # they are the same in every round of a fit
def _kernels(stations: tuple[Station, ...], packed_known: bytes) -> tuple[Floats, Floats]:
    """For each point of the grid: the covariance with the known stations, and its inverse there."""
    distances, known = _relative_distances(stations), np.frombuffer(packed_known, bool)
    kernels = np.array(
        [
            (1 - unshared) * np.exp(-distances / reach) + unshared * np.eye(len(stations))
            for reach, unshared in product(_RANGES, _UNSHARED)
        ]
    )[..., known]
    return kernels, np.linalg.inv(kernels[:, known])


def _relative_distances(stations: Sequence[Station]) -> Floats:
    """Distances over their median. A station with no position is far from all the others."""
    distances = distances_km(stations)
    apart = distances[distances > 0]
    relative = np.nan_to_num(distances / (np.median(apart) if apart.size else 1), nan=1e3)
    np.fill_diagonal(relative, 0)
    return relative
