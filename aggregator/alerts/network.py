"""Alerts on the network itself: silent devices and sensors, and a stalled region or store."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from aggregator import status
from aggregator.alerts import history
from aggregator.alerts.history import AlertCause, Basis, Kind
from aggregator.alerts.settings import AlertSettings
from aggregator.archive.catalogue import Signal
from aggregator.archive.formats import iso
from aggregator.archive.reader import Archive
from aggregator.archive.selection import Selection
from aggregator.status import DeviceStatus, ShardStatus
from aggregator.store import adjustments, health
from fedsense.storage.database import transaction
from fedsense.timeline.slots import Step

_SETTLING = 120  # seconds for devices to reconnect, and for a fault to show again, after a start
_FEWEST_UPDATES = 3  # that a sensor must miss to be called silent

_RESOLVED: dict[Kind, str] = {
    "DeviceSilent": "device {} is no longer silent.",
    "SensorSilent": "{} is no longer silent.",
    "SensorSick": "{} shows no fault now, or has been excluded.",
    "RegionSilent": "region {} is no longer silent.",
    "RegionStalled": "region {} has caught up.",
    "StoreStalled": "{} no longer holds points back.",
    "NetworkDown": "{} is working again.",
}


class Sign(NamedTuple):
    """A fault that shows now. It fires once it has shown for `patience` seconds on end.

    With no `message`, there is no telling, and the subject's alert stays as it is.
    """

    kind: Kind
    subject: str
    message: str | None = None
    patience: float = 0.0
    basis: Basis = "status"


class NetworkChecks:
    def __init__(
        self, db: sqlite3.Connection, archive: Archive, settings: AlertSettings, shards: int
    ) -> None:
        self._db, self._archive, self._shards = db, archive, shards
        self._silent, self._stalled = settings.silent_after.seconds, settings.stalled_after.seconds
        self._first_seen: dict[tuple[Kind, str], float] = {}
        self._started: float | None = None
        self._unsettled_at = 0.0

    def check_status(self, now: float) -> None:
        shards = self._read_status()
        if self._started is None:
            self._started = self._unsettled_at = now
        signs = list(self._of_shards(shards, now))
        if any(sign.kind == "NetworkDown" for sign in signs):
            self._unsettled_at = now
        settled = now - self._started >= min(_SETTLING, self._stalled)
        kinds: list[Kind] = ["NetworkDown", "StoreStalled", "RegionStalled"]
        # While the broker is out of reach, every device seems silent. That is one fault, not many.
        if now - self._unsettled_at >= min(_SETTLING, self._silent):
            signs += self._of_devices(status.devices(shards), now)
            kinds.append("DeviceSilent")
        self._settle(signs, kinds, now, may_resolve=settled)

    def check_series(self, now: float) -> None:
        devices = status.devices(self._read_status())
        signals = [signal for signal in self._archive.signals() if ":" not in signal.name]
        signs = [sign for signal in signals for sign in self._of_sensors(signal, devices)]
        with self._archive.connect() as store:
            for found in health.current_problems(store):
                subject = f"{found.signal} at {found.sensor}"
                fault = f"{subject} seems faulty since {iso(found.since)}: {found.evidence}"
                signs.append(Sign("SensorSick", subject, fault, basis="measured"))
            # The operator knows of an excluded sensor, whose readings are all stored as suspect.
            in_force = "action = 'exclude' AND undone_by IS NULL AND start <= ?1 AND "
            excluded = adjustments.history(store, f"{in_force} coalesce(stop, ?1) >= ?1", now)
        known = {("SensorSick", f"{each.signal} at {each.sensor}") for each in excluded}
        signs = [sign for sign in signs if (sign.kind, sign.subject) not in known]
        self._settle(signs, ["SensorSilent", "SensorSick", "RegionSilent"], now)

    def _read_status(self) -> list[ShardStatus]:
        with self._archive.connect() as store:
            return status.read(store)

    def _of_shards(self, shards: list[ShardStatus], now: float) -> Iterator[Sign]:
        known = {shard.shard: shard for shard in shards}
        for number in range(self._shards):
            name = f"shard {number}" if self._shards > 1 else "the aggregator"
            if (shard := known.get(number)) is None or not shard.is_up(now):
                fault = f"{name} has stopped or hangs. See its log."
                yield Sign("NetworkDown", name, fault, self._stalled)
                yield Sign("StoreStalled", name)
                yield from (Sign("RegionStalled", g.name) for g in (shard.groups if shard else []))
                continue
            if not shard.connected:
                fault = f"{name} can't reach the broker. Devices keep their readings meanwhile."
                yield Sign("NetworkDown", name, fault, self._stalled)
            if shard.outbox is not None and shard.outbox.error is not None:
                fault = f"{name} holds {shard.outbox.depth:,} points back: {shard.outbox.error}."
                yield Sign("StoreStalled", name, fault, self._stalled)
            for group in shard.groups:
                if group.lag is not None and group.lag > self._stalled:
                    fault = f"region {group.name} is {group.lag:,.0f} s behind: {group.activity}."
                    yield Sign("RegionStalled", group.name, fault)

    def _of_devices(self, devices: dict[str, DeviceStatus], now: float) -> Iterator[Sign]:
        for name, device in devices.items():
            seen = device.last_seen  # None if it is enrolled, but has yet to be installed
            if device.presence == "silent" and seen is not None and now - seen >= self._silent:
                yield Sign(
                    "DeviceSilent", name, f"device {name} was last heard at {iso(int(seen))}."
                )

    def _of_sensors(self, signal: Signal, devices: dict[str, DeviceStatus]) -> Iterator[Sign]:
        step = Step(signal.step)
        with self._archive.connect() as store:
            longest = "SELECT coalesce(max(period), 1) FROM sensors WHERE signal = ? AND active"
            (period,) = store.execute(longest, (signal.name,)).fetchone()
        slots = max(self._silent // step.seconds, _FEWEST_UPDATES * period)
        span = Step(f"{min(slots * step.seconds, 10**9 - 1)}s")
        query = self._archive.resolve(Selection(signal.name, last=span))
        sensors = {sensor.name: sensor for sensor in query.sensors if sensor.active}
        heard: dict[int, list[bool | None]] = defaultdict(list)
        found = self._archive.read(query._replace(sensors=list(sensors.values())))
        counts = {}
        for name, own in groupby(found, lambda run: run.sensor):
            runs = list(own)
            counts[name] = (
                sum(len(run.time) for run in runs),
                sum(sum(run.reported) for run in runs),
                sum(run.quality.count("suspect") for run in runs),
            )
        for name, sensor in sensors.items():
            stored, readings, suspect = counts.get(name, (0, 0, 0))
            subject, device = f"{signal.name} at {name}", devices.get(sensor.device)
            heard[sensor.region].append(True if readings else False if stored >= slots else None)
            if not readings:
                yield Sign("SensorSick", subject)
                online = device is not None and device.presence in ("online", "late")
                fault = f"{subject} has had no reading for {span}, though its device is online."
                # A device that has just come back gets as long again to send one.
                yield Sign("SensorSilent", subject, fault if online else None, span.seconds)
            elif suspect:
                fault = f"{subject} reads what is impossible, a code, or stuck. It is estimated."
                sick = 2 * suspect > max(readings, _FEWEST_UPDATES)
                yield Sign("SensorSick", subject, fault if sick else None, basis="measured")
        for region, each in heard.items():
            if True not in each:
                name = f"{signal.name}/{region}"
                fault = f"region {name} has had no reading for {span}. All its values are filled."
                yield Sign("RegionSilent", name, fault if False in each else None, self._stalled)

    def _settle(
        self, signs: list[Sign], kinds: list[Kind], now: float, *, may_resolve: bool = True
    ) -> None:
        """Fire and resolve the alerts of these `kinds`, of which `signs` are all that show."""
        showing = {(sign.kind, sign.subject): sign for sign in signs}
        others = {key: time for key, time in self._first_seen.items() if key[0] not in kinds}
        self._first_seen = others | {
            key: self._first_seen.get(key, now) for key, sign in showing.items() if sign.message
        }
        with transaction(self._db):
            firing = {(a.kind, a.subject): a for a in history.newest(self._db, firing=True)}
            for key, (kind, subject, message, patience, basis) in showing.items():
                if message and key not in firing and now - self._first_seen[key] >= patience:
                    finding = AlertCause(kind, "", subject, basis, message, self._first_seen[key])
                    history.fire(self._db, finding, now)
            for key, alert in firing.items():
                if may_resolve and alert.kind in kinds and key not in showing:
                    how = _RESOLVED[alert.kind].format(alert.subject)
                    history.resolve(self._db, alert, how, now, now)
