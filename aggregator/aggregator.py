"""The aggregator: greets devices, runs its jobs' rounds and keeps its status."""

import logging
import sqlite3
from collections.abc import Callable
from typing import Protocol

from aggregator import peers, status
from aggregator.fleet import Fleet
from aggregator.peers import News, Peers
from aggregator.roster import Roster
from aggregator.rounds import Rounds
from aggregator.status import GroupStatus, OutboxStatus, ShardStatus
from fedsense.errors import ProtocolError
from fedsense.privacy.identity import Authority
from fedsense.protocol import codec, topics
from fedsense.protocol.link import Link
from fedsense.protocol.messages import (
    LARGEST_HELLO,
    Bulletin,
    Goodbye,
    Hello,
    Note,
    Upward,
    Welcome,
    unpack,
)
from fedsense.storage.database import transaction
from fedsense.timeline.clock import Clock

log = logging.getLogger(__name__)

_LARGEST_SHARD_MESSAGE = 64 * 2**20
_LARGEST_NOTE = 64 * 2**20
_DETAILS = "status"  # the name of that document
_SOONEST_NEWS = 0.25  # seconds after the last
_OUTDATED = "its agent is too old for this aggregator. It keeps its data: upgrade fedsense on it"


class Job(Protocol):
    """One kind of work: recovery, which takes notes, or training, which opens rounds."""

    kind: str

    def offered(self, device: str, offer: bytes | None) -> list[str]:
        """Take a device's latest offer, None if it has none; return what is wrong with it."""

    def on_note(self, device: str | None, body: bytes) -> None:
        """Take a device's `Note`, or with None another shard's. May raise `ProtocolError`."""

    def tick(self) -> float:
        """Do what is due, and return the seconds until more is."""


class Aggregator:
    """A `Node`. With no `authority` its rounds are unmasked."""

    def __init__(
        self,
        db: sqlite3.Connection,
        clock: Clock,
        authority: Authority | None,
        timeout: float,
        shard: int = 0,
        shards: int = 1,
    ) -> None:
        self.db, self.clock, self.timeout = db, clock, timeout
        self.shard, self.shards = shard, shards
        # No device's id holds a plus sign.
        self.link = Link(f"aggregator+{shard}", limit=self._limit, shard=shard)
        self.link.subscribe(topics.up_from_anyone(shard))
        if shards > 1:
            self.link.subscribe(topics.SHARDS)
        self.fleet = Fleet(db, self.link, clock, timeout, leading=shard == 0)
        self.rounds = Rounds(self.fleet, self.link, clock, shard, authority)
        self.dropped = self.link.dropped
        self.outbox_status: Callable[[], OutboxStatus | None] = lambda: None
        self.changed_roster: Callable[[], Roster | None] = lambda: None
        self.on_greeting: Callable[[str], None] = lambda device: None
        self.region_status: Callable[[], list[GroupStatus]] = list
        self._jobs: dict[str, Job] = {}
        self._peers = Peers(self.link, shard)
        self._status_at = self._news_at = 0.0
        self._details = b""
        self._summaries: dict[int, bytes] = {}
        """Of the other shards, to be written with this one's."""
        with transaction(db):
            db.execute("DELETE FROM status WHERE shard >= ?", (shards,))

    def add(self, job: Job) -> None:
        self._jobs[job.kind] = job
        self._review(*self.fleet.devices)

    def enrol(self, roster: Roster) -> None:
        self.fleet.enrol(roster)
        for name, enrolment in roster.items():
            if enrolment.revoked:
                self.rounds.excuse(name, "was revoked")
        self._review(*self.fleet.devices)

    def tell(self, device: str, kind: str, body: bytes) -> None:
        self.link.publish(topics.to(device), Bulletin(kind, self.shard, body))

    def tell_shards(self, kind: str, body: bytes) -> None:
        if self.shards > 1:
            self.link.publish(topics.SHARDS, Bulletin(kind, self.shard, body))

    def share(self, kind: str, name: str, body: bytes) -> None:
        """See that the other shards' jobs are given the latest `body` of this name, as a note."""
        self._peers.share(f"{kind}/{name}", body)

    def on_connect(self) -> None:
        self.fleet.reconnected()

    def on_message(self, topic: str, payload: bytes) -> None:
        try:
            limit = self._limit(topic)
            if topic == topics.SHARDS:
                self._from_shard(unpack(payload, Bulletin, limit))
            else:
                self._from_device(topics.sender(topic), unpack(payload, Upward, limit))
        except ProtocolError as error:
            self.dropped[error.reason] += 1
            log.debug("Dropped a message on %r (%s).", topic, error)

    def tick(self) -> float:
        now = self.clock.monotonic()
        if now >= self._status_at:
            if (roster := self.changed_roster()) is not None:
                self.enrol(roster)
            self.save_status(running=True)
            self._status_at = now + status.INTERVAL
            self._news_at = now + _SOONEST_NEWS
        pauses = [self.fleet.tick(), *(job.tick() for job in self._jobs.values())]
        if self._peers.has_news:
            self._status_at = min(self._status_at, self._news_at)
        return min(*pauses, self.rounds.tick(), self._status_at - now)

    def save_status(self, *, running: bool) -> None:
        mine = ShardStatus(
            self.shard,
            self.clock.time(),
            running,
            self.link.connected,
            self.fleet.status(),
            self.region_status() + self.rounds.status(),
            dict(self.dropped),
            self.outbox_status(),
        )
        summary, details = status.encode(mine)
        with transaction(self.db):
            self.fleet.save()
            status.write(
                self.db, self.shard, summary, None if details == self._details else details
            )
            while self._summaries:
                status.write(self.db, *self._summaries.popitem(), None)
        self._details = details
        if self.shards > 1:
            self._peers.share(_DETAILS, details)
            self._peers.send(summary)

    def _limit(self, topic: str) -> int:
        """The largest message on `topic`. Raises `ProtocolError` if its sender may send none."""
        if topic == topics.SHARDS:
            return _LARGEST_SHARD_MESSAGE
        self.fleet.admit(topics.sender(topic))
        if topic.endswith(topics.HELLO):
            return LARGEST_HELLO
        return max(self.rounds.reply_limit, _LARGEST_NOTE)

    def _from_device(self, device: str, message: Upward) -> None:
        match message:
            case Hello():
                if self.fleet.greeted(device, message):
                    self._review(device)
                welcome = Welcome(message.nonce, self.clock.time(), self.fleet.complaints(device))
                self.link.publish(topics.to(device), welcome)
                self.rounds.reconnected(device)
                self.on_greeting(device)
            case Goodbye(stopped=True):
                self.fleet.lost(device)
                self.rounds.excuse(device, "stopped")
            case Goodbye():
                self.fleet.lost(device)
                self.rounds.disconnected(device)
            case Note() if not self.fleet.online(device):
                self.fleet.probe(device)  # it will say what it offers, and then repeat this
            case Note():
                self.fleet.heard(device)
                self._job(message.kind).on_note(device, message.body)
            case _:
                self.rounds.receive(device, message)

    def _from_shard(self, bulletin: Bulletin) -> None:
        if bulletin.shard == self.shard:
            return
        if bulletin.kind != peers.KIND:
            self._job(bulletin.kind).on_note(None, bulletin.body)
            return
        shard, news = bulletin.shard, codec.decode(bulletin.body, News)
        for name, document in self._peers.receive(shard, news):
            if name == _DETAILS:
                with transaction(self.db):
                    status.write(self.db, shard, news.summary, document)
            else:
                self._job(name.partition("/")[0]).on_note(None, document)
        # Without its details, a summary would make an old status look new.
        if self._peers.holds(shard, news, _DETAILS):
            self._summaries[shard] = news.summary

    def _job(self, kind: str) -> Job:
        if kind not in self._jobs:
            raise ProtocolError("malformed", f"there is no {kind!r} job")
        return self._jobs[kind]

    def _review(self, *names: str) -> None:
        """Show these devices' offers to every job."""
        for name in names:
            device = self.fleet.devices[name]
            if device.outdated and device.presence != "revoked":
                self.fleet.complain(name, [_OUTDATED])
                continue
            offers = device.hello.offers if device.hello and device.presence != "revoked" else {}
            complaints: list[str] = []
            for kind, job in self._jobs.items():
                try:
                    complaints += job.offered(name, offers.get(kind))
                except ProtocolError as error:
                    self.dropped[error.reason] += 1
                    complaints.append(f"its {kind} offer is unreadable ({error})")
            self.fleet.complain(name, (complaint[:1000] for complaint in complaints[:20]))
