"""The field between stations: ordinary kriging of one slot's stored values.

The variogram is a nugget plus a power of distance. It has no sill, so the interval keeps widening
away from the network. Its shape is not fitted but averaged over a grid, by restricted likelihood,
and its scale comes from the slot itself, so a calm hour gets a narrow interval.
"""

from collections.abc import Iterator
from itertools import chain, islice, product

import numpy as np
from msgspec import Struct
from scipy.special import ndtri, stdtrit

from aggregator.archive.reader import Archive, Query, SeriesRun
from fedsense.arrays import Floats
from fedsense.errors import InputError
from fedsense.readings.stations import Station
from fedsense.recovery.regions import EARTH_RADIUS_KM, distances_km
from fedsense.recovery.solver import Estimate

NEIGHBOURS = 30
FEWEST = 4

_POWERS, _NUGGETS = np.array(list(product((0.5, 1.0, 1.5), (0.01, 0.1, 0.4, 1.5, 6.0)))).T
_UPPER = 0.95
_RECENT_SLOTS = 720  # as many as the live model is learnt from


class FieldValue(Struct, frozen=True):
    """What a sensor at this spot would have read in the slot at `time`, with a 90% interval."""

    time: int
    value: float
    low: float
    high: float
    unit: str
    nearest_km: float
    stations: int


def field_at(archive: Archive, query: Query, spot: Station, floor: float) -> FieldValue:
    """The field in the one slot of `query`. No part of the answer is below `floor`."""
    runs = [run for run in archive.read(query) if None not in (run.latitude, run.longitude)]
    runs = [runs[index] for index in _by_distance(spot, _stations(runs))]
    informed = list(islice(_with_readings(archive, query, runs), NEIGHBOURS))
    if len(informed) < FEWEST:
        raise InputError(
            f"the field needs {FEWEST} sensors with a position and a recent reading at that time, "
            f"and {query.signal.name} has {len(informed)}"
        )
    stored = Estimate(*np.array([(r.value[0], r.low[0], r.high[0]) for r in informed]).T)
    value, reach, nearest = krige(spot, _stations(informed), stored)
    reach = max(reach, _stored_reach(spot, runs[:NEIGHBOURS]))
    value, low, high = (max(end, floor) for end in (value, value - reach, value + reach))
    return FieldValue(query.start, value, low, high, query.signal.unit, nearest, len(informed))


def krige(spot: Station, stations: list[Station], stored: Estimate) -> tuple[float, float, float]:
    """The value at `spot`, half the width of its interval, and the km to the nearest station.

    `stored` holds (stations,) arrays.
    """
    near = _by_distance(spot, stations)[:NEIGHBOURS]
    distances = distances_km([spot, *(stations[index] for index in near)])
    # Chords, because a power above 1 of the great-circle distance is no variogram.
    chords = np.sin(distances / (2 * EARTH_RADIUS_KM))
    means, variances, weights = _by_shape(
        chords / (chords[1:, 1:].mean() or 1e-6), stored.value[near]
    )
    value = weights @ means
    variance = weights @ (variances + (means - value) ** 2)
    # A sensor departs from the stored field by about as much as its neighbours do.
    own = (stored.high[near] - stored.low[near]) / 2 / ndtri(_UPPER)
    reach = np.sqrt(
        stdtrit(len(near) - 1, _UPPER) ** 2 * variance + ndtri(_UPPER) ** 2 * np.median(own**2)
    )
    return float(value), float(reach), float(distances[0, 1:].min())


def _stations(runs: list[SeriesRun]) -> list[Station]:
    return [Station(run.sensor, run.latitude, run.longitude) for run in runs]


def _with_readings(archive: Archive, query: Query, runs: list[SeriesRun]) -> Iterator[SeriesRun]:
    """Those with a recent reading. The others' values are only what their neighbours imply."""
    sensors, step = {sensor.name: sensor for sensor in query.sensors}, query.every
    recent = query._replace(start=step.start(step.slot(query.start) - _RECENT_SLOTS))
    for run in runs:
        history = archive.read(recent._replace(sensors=[sensors[run.sensor]]))
        if any(map(_has_reading, chain([run], history))):
            yield run


def _has_reading(run: SeriesRun) -> bool:
    return any(
        reported and quality != "suspect"
        for reported, quality in zip(run.reported, run.quality, strict=True)
    )


def _stored_reach(spot: Station, runs: list[SeriesRun]) -> float:
    """Sensors' half widths, by inverse square distance. Beside one, the field is no surer."""
    km = distances_km([spot, *_stations(runs)])[0, 1:]
    reaches = [(run.high[0] - run.low[0]) / 2 for run in runs]
    return float(np.average(reaches, weights=np.maximum(km, 1e-6) ** -2))


def _by_distance(spot: Station, stations: list[Station]) -> list[int]:
    north, east = np.radians([(s.latitude, s.longitude) for s in (spot, *stations)]).T  # type: ignore[arg-type]
    cosines = np.sin(north[0]) * np.sin(north) + np.cos(north[0]) * np.cos(north) * np.cos(
        east - east[0]
    )
    return list(np.argsort(-cosines[1:], kind="stable"))


def _by_shape(distances: Floats, values: Floats) -> tuple[Floats, Floats, Floats]:
    """(shapes,) each: the kriged mean and variance at point 0, and the shape's probability."""
    count = len(values)
    kernel = _NUGGETS[:, None, None] * np.eye(count + 1) - distances ** _POWERS[:, None, None]
    system = np.ones_like(kernel)
    system[:, :count, :count], system[:, count, count] = kernel[:, 1:, 1:], 0
    towards = np.pad(kernel[:, 0, 1:], ((0, 0), (0, 1)), constant_values=1)
    data = np.append(values - values.mean(), 0)
    inverse = np.linalg.inv(system)
    scale = np.maximum(data @ inverse @ data, 1e-300) / (count - 1)
    likelihood = -(np.linalg.slogdet(system)[1] + (count - 1) * np.log(scale)) / 2
    probability = np.exp(likelihood - likelihood.max())
    weights = np.einsum("sij,sj->si", inverse, towards)
    variances = scale * (_NUGGETS - (weights * towards).sum(axis=1))
    return values.mean() + weights @ data, variances, probability / probability.sum()
