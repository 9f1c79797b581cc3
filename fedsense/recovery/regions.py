"""Where sensors stand: distances, the neighbour graph, and the split of a network into regions."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from fedsense.arrays import Floats, Integers
from fedsense.readings.stations import Station

LARGEST_REGION = 100
"""A network of up to this many sensors stays whole."""
_USUAL_REGION = 50  # a larger one is cut smaller: a region's cost grows with the cube of its size
EARTH_RADIUS_KM = 6371.0


def partition(
    stations: Iterable[Station], usual: int = _USUAL_REGION, *, largest: int = LARGEST_REGION
) -> list[list[Station]]:
    """Compact regions of about the `usual` size, each sorted by sensor, or one of up to `largest`.

    Stations with no position form regions of their own, unless there are too few for that.
    """
    ordered = sorted(stations, key=lambda station: station.sensor)
    if len(ordered) <= largest:
        return [ordered] if ordered else []
    points = _points(ordered)
    placed = ~np.isnan(points[:, 0])
    # The unplaced gather at the Earth's centre, far from everyone else.
    points[~placed] = 0
    groups = [np.arange(len(ordered))]
    if min(placed.sum(), (~placed).sum()) >= usual // 2:
        groups = [np.flatnonzero(placed), np.flatnonzero(~placed)]
    regions = []
    while groups:
        group = groups.pop(0)
        count = round(len(group) / usual)
        if count <= 1:
            regions.append([ordered[i] for i in np.sort(group)])
        else:
            halves = _halve(points[group], len(group) * (count // 2) // count, slack=usual // 6)
            groups[:0] = [group[half] for half in halves]
    return regions


def _halve(points: Floats, size: int, slack: int) -> Sequence[Integers]:
    """Cut off `size` points, to within `slack`, along the line that parts fewest neighbours."""
    centred = points - points.mean(axis=0)
    axes = np.linalg.eigh(centred.T @ centred)[1][:, :0:-1]
    axes *= np.copysign(1, axes[np.abs(axes).argmax(axis=0), [0, 1]])
    sizes = size + np.array(sorted(range(-slack, slack + 1), key=abs))
    cuts = []
    for angle in np.linspace(0, np.pi, 12, endpoint=False):
        along = centred @ axes @ [np.cos(angle), np.sin(angle)]
        order = np.argsort(along, kind="stable")
        # Only the points nearest the line can have close neighbours across it.
        first = max(size - 60, 0)
        near = centred[order[first : size + 60]]
        ties = 1 / (((near[:, None] - near) ** 2).sum(axis=2) + (10 / EARTH_RADIUS_KM) ** 2)
        parted = [ties[: cut - first, cut - first :].mean() for cut in sizes]
        cuts.append((min(parted), np.split(order, [sizes[np.argmin(parted)]])))
    return min(cuts, key=lambda cut: cut[0])[1]


def distances_km(stations: Sequence[Station]) -> Floats:
    """(stations, stations): great-circle distances, NaN where either position is unknown."""
    points = _points(stations)
    chords = np.sqrt(sum((axis[:, None] - axis) ** 2 for axis in points.T))
    distances: Floats = 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(chords / 2, 1))
    return distances


@lru_cache(maxsize=4)
def laplacian(stations: tuple[Station, ...], neighbours: int = 5) -> Floats:
    """(stations, stations): each station less the inverse-distance mean of its nearest neighbours.

    A station with no position has a row of zeros.
    """
    distances = distances_km(stations)
    np.fill_diagonal(distances, np.nan)
    distances = np.nan_to_num(distances, nan=np.inf)
    reach = np.sort(distances, axis=1)[:, :neighbours].max(axis=1, keepdims=True)
    weights = (distances <= reach) / (distances + 0.1)
    degree = weights.sum(axis=1)
    graph: Floats = np.diag(degree > 0) - weights / np.maximum(degree, 1e-12)[:, None]
    return graph


def _points(stations: Sequence[Station]) -> Floats:
    """(stations, 3): positions on the unit sphere, NaN where unknown."""
    degrees = np.array([(s.latitude, s.longitude) for s in stations], float).reshape(-1, 2)
    degrees[np.isnan(degrees).any(axis=1)] = np.nan
    latitude, longitude = np.radians(degrees).T
    ring = np.cos(latitude)
    return np.column_stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)])
