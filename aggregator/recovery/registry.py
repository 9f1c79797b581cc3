"""The registry of sensors: which device owns each, where it stands, and which region it is in."""

import sqlite3
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from msgspec import Struct

from aggregator.recovery.placement import place
from aggregator.roster import Roster
from aggregator.settings import SignalSettings
from fedsense.protocol.recovery import SensorOffer, SensorOffers
from fedsense.readings.stations import Station
from fedsense.readings.units import same_unit

Key = tuple[str, str]
"""A signal, and the name of a sensor of it."""


class Entry(Struct, frozen=True, array_like=True):
    """What every shard knows of a sensor. The leading shard decides it."""

    station: Station
    device: str
    region: int
    period: int | None
    """The slots that each of its updates covers, once its device has said."""


@dataclass(slots=True, eq=False)
class RegisteredSensor:
    """A row of the `sensors` table."""

    id: int
    entry: Entry
    own: bool
    """Whether this shard stores its series."""
    since: int | None
    """The first slot of that series, if it has a limit. Earlier ones may be in InfluxDB alone."""
    journal: int
    through: int
    """The store has the updates of that journal up to this number."""

    @property
    def name(self) -> str:
        return self.entry.station.sensor


class Registry:
    """A sensor's owner is the device that was enrolled for it, else the first that offered it."""

    def __init__(self, db: sqlite3.Connection, signals: Mapping[str, SignalSettings]) -> None:
        self._db, self.signals = db, signals
        self.sensors = {signal: self._load(signal) for signal in signals}
        """By signal and name. Those that have left keep their series, and are not here."""
        self.offers: dict[str, dict[Key, SensorOffer]] = {}
        """The accepted sensors of each device that has made an offer."""
        self._reviewed: set[str] = set()
        self._roster: Roster = {}
        self._enrolled: dict[Key, str] = {}
        self._owners = {
            (signal, name): sensor.entry.device
            for signal, sensors in self.sensors.items()
            for name, sensor in sensors.items()
        }

    def served(self, device: str, key: Key) -> RegisteredSensor | None:
        """The sensor, if it is `device`'s and this shard takes its updates."""
        sensor = self.sensors[key[0]].get(key[1]) if key in self.offers.get(device, ()) else None
        return sensor if sensor and sensor.own and sensor.entry.device == device else None

    def review(self, device: str, offer: SensorOffers | None, roster: Roster) -> list[str]:
        """Replace a device's sensors by those in `offer`, and say which are refused, and why."""
        self._follow(roster)
        self._reviewed.add(device)
        for key in self.offers.pop(device, {}):
            if self._owners.get(key) == device:
                del self._owners[key]
        if offer is None:
            return []
        accepted = self.offers[device] = {}
        complaints = []
        for sensor in offer.sensors:
            key = sensor.signal, sensor.sensor
            if fault := self._fault(device, sensor):
                complaints.append(f"sensor {sensor.sensor} ({sensor.signal}) is ignored: {fault}")
            else:
                accepted[key], self._owners[key] = sensor, device
        return complaints

    def plan(self, signal: str, roster: Roster) -> list[Entry]:
        """The signal's sensors, placed in regions. Until a device speaks, its enrolment does."""
        known = [sensor.entry for sensor in self.sensors[signal].values()]
        found: dict[str, tuple[Station, str, int | None]] = {}
        for device, enrolment in roster.items():
            if device not in self.offers and not enrolment.revoked:
                found |= {s.sensor: (s, device, None) for s in enrolment.stations.get(signal, ())}
        for entry in known:
            if entry.device not in self._reviewed:  # its agent is too old to make an offer
                found[entry.station.sensor] = entry.station, entry.device, entry.period
        for device, offers in self.offers.items():
            mine = (offer for offer in offers.values() if offer.signal == signal)
            found |= {offer.sensor: (offer.station, device, offer.period) for offer in mine}
        regions = place([s for s, _, _ in found.values()], {e.station: e.region for e in known})
        return [Entry(s, device, regions[s], period) for s, device, period in found.values()]

    def install(
        self, signal: str, entries: Sequence[Entry], is_own: Callable[[int], bool], present: int
    ) -> list[RegisteredSensor]:
        """Make `entries` the signal's sensors, and return those that this shard no longer stores.

        A sensor that is new to this shard starts at the slot `present`, with none of its updates.
        """
        old = self.sensors[signal]
        changed = [
            (signal, s.sensor, s.latitude, s.longitude, e.device, e.region, e.period, own, present)
            for e in entries
            for s, own in [(e.station, is_own(e.region))]
            if s.sensor not in old or (old[s.sensor].entry, old[s.sensor].own) != (e, own)
        ]
        left = old.keys() - {entry.station.sensor for entry in entries}
        self._db.executemany(
            "INSERT INTO sensors "
            "(signal, name, latitude, longitude, device, region, period, own, since, active) "
            "VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, 1) ON CONFLICT (signal, name) DO UPDATE "
            "SET (latitude, longitude, device, region, period, own, active) = "
            "(?3, ?4, ?5, ?6, ?7, ?8, 1), since = iif(own, since, ?9), through = own * through",
            changed,
        )
        self._db.executemany(
            "UPDATE sensors SET active = 0 WHERE id = ?", [(old[name].id,) for name in left]
        )
        if changed or left:
            touched = {row[1] for row in changed}
            loaded = self._load(signal).items()
            self.sensors[signal] = {n: s if n in touched else old[n] for n, s in loaded}
        new = self.sensors[signal]
        return [s for name, s in old.items() if s.own and not (name in new and new[name].own)]

    def save_progress(self, sensor: RegisteredSensor) -> None:
        query = "UPDATE sensors SET (since, journal, through) = (?, ?, ?) WHERE id = ?"
        self._db.execute(query, (sensor.since, sensor.journal, sensor.through, sensor.id))

    def _load(self, signal: str) -> dict[str, RegisteredSensor]:
        rows = self._db.execute(
            "SELECT id, name, latitude, longitude, device, region, period, own, since, journal, "
            "through FROM sensors WHERE signal = ? AND active ORDER BY name",
            (signal,),
        )
        return {
            row[1]: RegisteredSensor(row[0], Entry(Station(*row[1:4]), *row[4:7]), *row[7:])
            for row in rows
        }

    def _follow(self, roster: Roster) -> None:
        if roster is not self._roster:
            self._roster = roster
            self._enrolled = {
                (signal, station.sensor): device
                for device, enrolment in roster.items()
                if not enrolment.revoked
                for signal, stations in enrolment.stations.items()
                for station in stations
            }

    def _fault(self, device: str, sensor: SensorOffer) -> str | None:
        key, signal = (sensor.signal, sensor.sensor), self.signals.get(sensor.signal)
        if signal is None:
            return f"the aggregator's signals are {', '.join(self.signals) or 'none'}"
        if sensor.step != str(signal.step):
            return f"its step is {sensor.step}, and the signal's is {signal.step}"
        if sensor.unit and signal.shown_unit and not same_unit(sensor.unit, signal.shown_unit):
            return (
                f"its settings are for {sensor.unit}, and the signal is in {signal.shown_unit}. "
                "Give it that `unit` and, if it is private, an `excursion` in that unit"
            )
        if sensor.kind != signal.kind_in_force:
            return f"its `kind` is {sensor.kind}, and the signal's is {signal.kind_in_force}"
        owner = self._enrolled.get(key) or self._owners.get(key, device)
        revoked = owner in self._roster and self._roster[owner].revoked
        if owner != device and not revoked:
            return "another device has a sensor of that name"
        return None
