"""Which devices exist, what they offer, and which of them are there now."""

import logging
import math
import sqlite3
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from aggregator.roster import Roster
from aggregator.status import DeviceStatus, Presence
from fedsense.errors import ProtocolError
from fedsense.protocol import codec, topics
from fedsense.protocol.link import Link
from fedsense.protocol.messages import GREETINGS_PER_PROCESS, PROTOCOL, Hello, Probe
from fedsense.storage.database import transaction
from fedsense.timeline.clock import Clock

log = logging.getLogger(__name__)

MOST_DEVICES = 100_000
_PRESENT = ("online", "late")
_REMEMBERED_PROCESSES = 8
_COMEBACKS_OF_TWINS = 3  # one late message from before a restart makes two
_TWINS_GONE_AFTER = 300.0  # seconds; ten times the longest that an evicted agent waits to redial
_TWINS = (
    "two agents use this identity, and keep ending each other's connection. Stop one, and give it "
    "its own with `fedsense enroll`. If you know of no second one, revoke this identity"
)


@dataclass(slots=True)
class Device:
    hello: Hello | None = None
    presence: Presence = "silent"
    last_seen: float | None = None
    complaints: tuple[str, ...] = ()
    """What the aggregator's jobs found wrong with its offers."""
    processes: tuple[int, ...] = ()
    """The latest runs of an agent to have greeted under its name, the newest first."""
    comebacks: int = 0
    """How often, of late, one of them has greeted after a newer one. No restart explains that."""
    comeback_at: float = -math.inf

    @property
    def outdated(self) -> bool:
        return self.hello is not None and self.hello.protocol < PROTOCOL


class Fleet:
    """A device that misses a round is late. After two it is silent, and probed, not awaited."""

    def __init__(
        self, db: sqlite3.Connection, link: Link, clock: Clock, timeout: float, *, leading: bool
    ) -> None:
        """The `leading` shard hears every greeting. Another hears only the devices it expects."""
        self._db, self._link, self._clock, self._timeout = db, link, clock, timeout
        self.devices: dict[str, Device] = {}
        for name, hello, last_seen in db.execute("SELECT name, hello, last_seen FROM devices"):
            self.devices[name] = Device(last_seen=last_seen)
            with suppress(ProtocolError):  # if it is damaged, the device's next one replaces it
                self.devices[name].hello = codec.decode(hello, Hello)
        self._mine = self.devices if leading else {}
        self._statuses: dict[str, DeviceStatus] = {}
        self._changed = set(self._mine)
        """The devices whose entry in `_statuses` may be out of date."""
        if leading:
            link.subscribe(topics.up_from_anyone(topics.HELLO))
        self.roster: Roster = {}
        self.settled = False
        """Whether the devices have had time to answer since the broker was reached."""
        self._unsaved_hellos: set[str] = set()
        self._unsaved_contacts: set[str] = set()
        self._arrival_at = self._probe_at = 0.0

    def online(self, device: str) -> bool:
        """Whether `device` is there to be given work."""
        found = self.devices.get(device)
        return found is not None and found.presence in _PRESENT and not found.outdated

    def enrol(self, roster: Roster) -> None:
        self.roster = roster
        for name, enrolment in roster.items():
            device = self.devices.setdefault(name, Device())
            if enrolment.revoked or device.presence == "revoked":
                device.presence = "revoked" if enrolment.revoked else "silent"
        self._changed.update(roster)

    def expect(self, names: Iterable[str]) -> None:
        """Listen for these devices and probe them, though they may never have been heard."""
        for name in names:
            device = self.devices.setdefault(name, Device())
            self._changed.add(name)
            if name not in self._mine:
                self._mine[name] = device
                self._link.subscribe(topics.up(name, topics.HELLO))
                self._probe_at = 0.0

    def reconnected(self) -> None:
        for name in self.devices:
            self.lost(name)
        self.settled, self._arrival_at, self._probe_at = False, self._clock.monotonic(), 0.0

    def admit(self, name: str) -> None:
        """Raise `ProtocolError` unless messages from `name` may be read."""
        if name not in self.devices and len(self.devices) >= MOST_DEVICES:
            raise ProtocolError("oversized", f"there are already {MOST_DEVICES} devices")
        if name in self.devices and self.devices[name].presence == "revoked":
            raise ProtocolError("revoked")

    def greeted(self, name: str, hello: Hello) -> bool:
        """Take a `Hello`, and say whether the device's offers have changed."""
        device = self.devices.setdefault(name, Device())
        known = device.hello and (device.hello.offers, device.hello.protocol)
        changed = known != (hello.offers, hello.protocol)
        if changed:
            self._unsaved_hellos.add(name)
        if device.presence not in _PRESENT:
            self._arrival_at = self._clock.monotonic()
        device.hello = hello
        self._look_for_twins(name, device, hello.nonce // GREETINGS_PER_PROCESS)
        self.heard(name)
        return changed

    def heard(self, name: str) -> None:
        device = self.devices[name]
        device.presence, device.last_seen = "online", self._clock.time()
        self._unsaved_contacts.add(name)
        self._changed.add(name)

    def complain(self, name: str, complaints: Iterable[str]) -> None:
        self.devices[name].complaints = tuple(complaints)
        self._changed.add(name)

    def missed(self, name: str) -> None:
        if self.devices[name].presence == "online":
            self.devices[name].presence = "late"
            self._changed.add(name)
        else:
            self.lost(name)

    def lost(self, name: str) -> None:
        if name in self.devices and self.devices[name].presence in _PRESENT:
            self.devices[name].presence = "silent"
            self._changed.add(name)

    def probe(self, name: str) -> None:
        """Ask `name` to say `Hello`."""
        self._link.publish(topics.to(name), Probe())

    def tick(self) -> float:
        now = self._clock.monotonic()
        if self._link.connected and now >= self._probe_at:
            self._probe_at = now + self._timeout / (1 if self.settled else 8)
            for name, device in self._mine.items():
                if device.presence == "silent":
                    self.probe(name)
        if not self._link.connected:
            self.settled = False
        elif not self.settled:
            mine = self._mine.values()
            everyone = mine and all(device.presence != "silent" for device in mine)
            self.settled = (
                bool(everyone and self.roster) or now >= self._arrival_at + self._timeout / 4
            )
        return self._probe_at - now if self._link.connected else self._timeout

    def save(self) -> None:
        """Write what has changed. Call it with each status, so that the two always agree."""
        devices = self.devices
        hellos = [(name, codec.encode(devices[name].hello)) for name in self._unsaved_hellos]
        contacts = [(devices[name].last_seen, name) for name in self._unsaved_contacts]
        with transaction(self._db):
            self._db.executemany("REPLACE INTO devices VALUES (?, ?, 0)", hellos)
            self._db.executemany("UPDATE devices SET last_seen = ? WHERE name = ?", contacts)
        self._unsaved_hellos.clear()
        self._unsaved_contacts.clear()

    def complaints(self, name: str) -> tuple[str, ...]:
        """What the aggregator finds wrong with a device."""
        device = self.devices[name]
        recent = self._clock.monotonic() < device.comeback_at + _TWINS_GONE_AFTER
        twins = recent and device.comebacks >= _COMEBACKS_OF_TWINS
        return (_TWINS, *device.complaints) if twins else device.complaints

    def status(self) -> dict[str, DeviceStatus]:
        changed, self._changed = [name for name in self._changed if name in self._mine], set()
        for name in sorted(changed):
            device, complaints = self.devices[name], self.complaints(name)
            problems = complaints + (device.hello.problems if device.hello else ())
            self._statuses[name] = DeviceStatus(device.presence, device.last_seen, problems)
            if _TWINS in complaints:  # which lapses with time
                self._changed.add(name)
        return self._statuses

    def _look_for_twins(self, name: str, device: Device, process: int) -> None:
        if process in device.processes[1:]:
            now = self._clock.monotonic()
            recent = now < device.comeback_at + _TWINS_GONE_AFTER
            device.comebacks, device.comeback_at = device.comebacks + 1 if recent else 1, now
            if device.comebacks == _COMEBACKS_OF_TWINS:
                log.warning("%r: %s.", name, _TWINS)
        others = (other for other in device.processes if other != process)
        device.processes = (process, *others)[:_REMEMBERED_PROCESSES]
