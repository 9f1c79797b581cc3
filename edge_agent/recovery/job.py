"""A device's recovery job: logs its sensors, streams their updates, and answers the aggregator."""

import math
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Sequence

from edge_agent.agent import Agent
from edge_agent.recovery import schema
from edge_agent.recovery.sensor import Sensor
from edge_agent.recovery.steps import OwnersView, factor_step
from edge_agent.recovery.uplink import Uplink
from edge_agent.recovery.watermark import Watermark
from fedsense.errors import ProtocolError
from fedsense.protocol import codec
from fedsense.protocol.messages import Bulletin
from fedsense.protocol.recovery import (
    KIND,
    LONGEST_FIELD_REQUEST,
    Acks,
    FieldRequest,
    Fields,
    FitAnswer,
    FromDevice,
    SensorOffers,
    Tasks,
    ToDevice,
)
from fedsense.storage.database import transaction

_LONGEST_UNSAVED = 60.0  # seconds that readings and fields wait in memory, to spare the SD card
_MOST_UNSAVED_FIELDS = 64
_FIELD_REQUEST_PAUSE = 30.0  # seconds; the fields for late updates usually come unasked by then
_MOST_FIELD_REQUESTS = 8  # at a time
_MOST_NAMED = 5  # of the sensors that share a problem


class RecoveryJob:
    kind = KIND
    largest_task = 64 * 2**20

    def __init__(
        self,
        agent: Agent,
        sensors: Sequence[Sensor],
        db: sqlite3.Connection,
        watermark: Watermark,
        *,
        metered: bool = False,
        poll: float = 1.0,
    ) -> None:
        """`poll` is the seconds between looks at the sources."""
        self._agent, self._db, self._watermark, self._metered = agent, db, watermark, metered
        self._timekeeper, self._poll_every = agent.timekeeper, poll
        self._sensors = {(sensor.profile.signal, sensor.profile.id): sensor for sensor in sensors}
        stations = defaultdict(list)
        for sensor in sensors:
            stations[sensor.profile.id, sensor.profile.step].append(sensor)
        self._views = {
            sensor: OwnersView(sensor, [other for other in station if other is not sensor])
            for station in stations.values()
            for sensor in station
        }
        self._offer = codec.encode(SensorOffers(tuple(s.profile.offer for s in sensors), metered))
        self._patience = min(_LONGEST_UNSAVED, *(s.profile.step.seconds / 4 for s in sensors))
        self.uplink = Uplink(sensors, self._send, agent.greet)
        self._unsaved_fields: list[Fields] = []
        self._problems: list[str] = []
        self._poll_at, self._save_at, self._request_at = 0.0, math.inf, math.inf
        boot, _, booted = (schema.recall(db, "booted") or "").rpartition(" ")
        self._saved_booted = float(booted) if boot == self._timekeeper.boot else None
        self._timekeeper.booted = self._saved_booted
        with transaction(db):
            watermark.compare(db, sensors)

    @property
    def idle(self) -> bool:
        """Whether the aggregator has stored all that there is to send."""
        polled = self._timekeeper.clock.monotonic() < self._poll_at
        return polled and self.uplink.idle and len(self.uplink.routes) == len(self._sensors)

    def offer(self) -> bytes:
        return self._offer

    def problems(self) -> list[str]:
        return self._problems

    def tick(self) -> float:
        now = self._timekeeper.clock.monotonic()
        if now >= self._poll_at:
            self._poll(now)
        if now >= self._save_at:
            self.save()
        due = min(self._poll_at, self._save_at)
        if self._agent.link.connected:
            self._watermark.flush()
            due = min(due, self.uplink.tick(now))
            if now >= self._request_at and self.uplink.idle:
                self._request_fields()
        return due - now

    def save(self) -> None:
        """Write everything that is waiting, in one transaction."""
        with transaction(self._db):
            for sensor in self._sensors.values():
                sensor.save()
            while self._unsaved_fields:
                self._take_fields(self._unsaved_fields.pop(0))
            if self._timekeeper.booted != self._saved_booted:
                self._saved_booted = self._timekeeper.booted
                schema.remember(self._db, "booted", f"{self._timekeeper.boot} {self._saved_booted}")
        self._save_at = math.inf

    def close(self) -> None:
        self.save()
        for sensor in self._sensors.values():
            sensor.source.close()

    def on_bulletin(self, bulletin: Bulletin) -> None:
        now = self._timekeeper.clock.monotonic()
        match message := codec.decode(bulletin.body, ToDevice):
            case Acks():
                with transaction(self._db):
                    for ack in message.acks:
                        if sensor := self._sensors.get((ack.signal, ack.sensor)):
                            self.uplink.acknowledged(
                                sensor, bulletin.shard, ack, resume=message.resume
                            )
                if message.resume:
                    self._poll_at = now
            case Tasks() if not self._metered:
                for sensor in self._named(message.grid.signal, message.rows):
                    fit, profile = factor_step(sensor, message), sensor.profile
                    self._send(
                        bulletin.shard, FitAnswer(profile.signal, profile.id, message.label, fit)
                    )
            case Fields():
                self._unsaved_fields.append(message)
                full = len(self._unsaved_fields) >= _MOST_UNSAVED_FIELDS
                self._save_at = now if full else min(self._save_at, now + self._patience)
                self._request_at = min(self._request_at, now + _FIELD_REQUEST_PAUSE)

    def _poll(self, now: float) -> None:
        sensors = self._sensors.values()
        urgent = [sensor.poll() for sensor in sensors]
        if any(urgent) or self._timekeeper.booted != self._saved_booted:
            self.save()
        elif any(sensor.unsaved for sensor in sensors):
            self._save_at = min(self._save_at, now + self._patience)
        pause = self._poll_every if all(sensor.caught_up for sensor in sensors) else 0.0
        if self._agent.link.connected and (time := self._timekeeper.now()) is not None:
            pause = min(pause, self._seal(time) - time)
        self._poll_at = now + pause
        self._problems = _problems(sensors)

    def _seal(self, time: float) -> float:
        """Privatise what has closed by the true `time`, and return the time when more will.

        A sensor waits for its shard's first acknowledgement, which may bar some of its slots.
        """
        routes = {s: route for s, route in self.uplink.routes.items() if s.caught_up}
        if due := [s for s, route in routes.items() if time - route.grace >= s.seal_at]:
            with transaction(self._db):
                if any(sensor.unsaved for sensor in due):
                    self.save()
                sealed = {s: updates for s in due if (updates := s.seal(time - routes[s].grace))}
                noisy_times = [
                    sensor.profile.step.start(slot)
                    for sensor, updates in sealed.items()
                    if sensor.guarantee
                    for slot in (updates[0].slot, updates[-1].slots[-1] + 1)
                ]
                if sealed:
                    self._watermark.extend(self._db, noisy_times)
            for sensor in sealed:
                self.uplink.sealed(sensor)
        return min((s.seal_at + route.grace for s, route in routes.items()), default=math.inf)

    def _take_fields(self, fields: Fields) -> None:
        try:
            for sensor in self._named(fields.grid.signal, fields.fields):
                self._views[sensor].take(fields)
        except ProtocolError as error:
            self._agent.dropped[error.reason] += 1

    def _request_fields(self) -> None:
        """Ask for what the owner's view lacks. Each answer sets off the next request."""
        self._request_at, asked = math.inf, 0
        self.save()
        for sensor, route in self.uplink.routes.items():
            profile, first = sensor.profile, sensor.kept.start
            if asked < _MOST_FIELD_REQUESTS and (
                slots := sensor.journal.unviewed(first, LONGEST_FIELD_REQUEST)
            ):
                self._send(route.shard, FieldRequest(profile.signal, profile.id, slots))
                asked += 1

    def _named(self, signal: str, names: Iterable[str]) -> list[Sensor]:
        return [self._sensors[signal, name] for name in names if (signal, name) in self._sensors]

    def _send(self, shard: int, message: FromDevice) -> None:
        self._agent.tell(shard, KIND, codec.encode(message))


def _problems(sensors: Iterable[Sensor]) -> list[str]:
    """A line for each problem, since all of a hub's thousands of sensors may have the same."""
    sharing: dict[str, list[str]] = {}
    for sensor in sensors:
        for problem in sensor.problems():
            sharing.setdefault(problem, []).append(f"{sensor.profile.id} ({sensor.profile.signal})")
    lines = []
    for problem, names in sharing.items():
        more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
        each = "sensor" if len(names) == 1 else "each of"
        lines.append(f"{each} {', '.join(names[:_MOST_NAMED])}{more}: {problem}")
    return lines
