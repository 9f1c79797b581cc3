"""What a device that is enrolled under a revoked one's name takes over from it."""

from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from msgspec.structs import replace

from aggregator.deployment import bundles, ledger
from aggregator.deployment.layout import Layout
from aggregator.roster import Enrolment
from aggregator.settings import AggregatorSettings
from aggregator.store import schema
from fedsense.config import settings
from fedsense.errors import InputError
from fedsense.readings.stations import Station

_NULLS = ("", "~", "null")


class Predecessor(NamedTuple):
    """The device that a replacement takes over from.

    `files` are its bundle's but for the keys, if they are still known.
    """

    station: Station
    ownership: Enrolment
    files: dict[str, str]

    @property
    def config(self) -> dict[str, Any]:
        """With every scalar as text, as the agent reads it."""
        try:
            return dict(yaml.load(self.files.get(bundles.CONFIG, "{}"), yaml.BaseLoader))
        except (yaml.YAMLError, TypeError, ValueError) as error:
            name = self.station.sensor
            raise InputError(f"the {bundles.CONFIG} of {name!r} is damaged: {error}") from error

    @property
    def sensors(self) -> list[dict[str, Any]]:
        """Its entries for the sensor that bears its name."""
        return [
            {key: value for key, value in sensor.items() if value not in _NULLS}
            for sensor in self.config.get("sensors", ())
            if sensor.get("id") == self.station.sensor
        ]

    def at(self, station: Station) -> "Predecessor":
        """The same, with its own sensors at `station`'s position."""
        own = station.sensor
        ownership = {
            signal: tuple(station if each.sensor == own else each for each in stations)
            for signal, stations in self.ownership.stations.items()
        }
        config, files = self.config, self.files
        position = {"latitude": str(station.latitude), "longitude": str(station.longitude)}
        moved = [s for s in config.get("sensors", ()) if s.get("id") == own and s | position != s]
        if moved and station.latitude is not None:
            for sensor in moved:
                sensor |= position
            files = files | {
                bundles.CONFIG: bundles.as_yaml(bundles.SENSOR_HEADING, config).decode()
            }
        return Predecessor(station, Enrolment(ownership), files)


def predecessor(layout: Layout, name: str) -> Predecessor | None:
    """Its bundle may have been edited or deleted since, and the sensor moved from the device."""
    device = ledger.read(layout).devices.get(name)
    if device is None or not device.enrolment.revoked:
        return None
    paths = (Path(device.bundle) / file for file in bundles.SETTINGS)
    files = device.files | {p.name: p.read_text("utf-8-sig") for p in paths if p.is_file()}
    enrolled = (s for each in device.enrolment.stations.values() for s in each if s.sensor == name)
    station = _last_position(layout, name) or next(enrolled, Station(name))
    return Predecessor(station, replace(device.enrolment, revoked=False), files)


def _last_position(layout: Layout, name: str) -> Station | None:
    state = settings.load(layout.config(), AggregatorSettings).state
    if not (state / schema.FILE).is_file():
        return None
    with closing(schema.connect_readonly(state)) as db:
        row = db.execute(
            "SELECT name, latitude, longitude FROM sensors "
            "WHERE name = ?1 AND device = ?1 AND latitude NOT NULL ORDER BY id DESC",
            (name,),
        ).fetchone()
    return row and Station(*row)
