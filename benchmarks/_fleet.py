"""A made-up network of any size, with hourly slots and default noise."""

import numpy as np

from aggregator.roster import Enrolment
from edge_agent.settings import SensorProfile
from fedsense.privacy.randomness import Randomness
from fedsense.readings.stations import Station
from sim.sensors import simulate_hub

SIGNAL, NOW = "pm25", 480_000  # an hour in 2024
_CYCLE = 256  # slots after which a station's noise and gaps repeat


def devices(sensors, per_device):
    """The stations of each device."""
    points = np.random.default_rng(0).uniform((30, 105), (40, 120), (sensors, 2)).tolist()
    stations = [Station(f"s{number}", *point) for number, point in enumerate(sorted(points))]
    return {f"d{n}": stations[n : n + per_device] for n in range(0, sensors, per_device)}


def roster(fleet):
    return {name: Enrolment({SIGNAL: tuple(stations)}) for name, stations in fleet.items()}


def simulate(name, stations, clock, **options):
    profiles = [
        SensorProfile(id=s.sensor, signal=SIGNAL, latitude=s.latitude, longitude=s.longitude)
        for s in stations
    ]
    return simulate_hub(name, profiles, clock, Randomness.seeded(0, name), **options)


def readings(station, first, stop):
    """Two fronts that cross the map, and local noise. A tenth of the readings are missing."""
    slots, rng = np.arange(first, stop), np.random.default_rng(int(station.sensor[1:]))
    fronts = np.sin(slots / 9 + station.latitude) + np.sin(slots / 31 - station.longitude / 2)
    noise, chance = rng.normal(0, 0.1, _CYCLE), rng.random(_CYCLE)
    values = 60 * np.exp(0.5 * fronts + noise[slots % _CYCLE])
    return np.where(chance[slots % _CYCLE] < 0.1, np.nan, values)


def feed(hub, stations, first, stop):
    for source, station in zip(hub.feeds, stations, strict=True):
        source.feed(first, readings(station, first, stop))
