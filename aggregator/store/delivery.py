"""The thread that takes the outbox's series, forecasts and training rounds to InfluxDB."""

import logging
import math
import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from aggregator.settings import InfluxSettings
from aggregator.status import OutboxStatus
from aggregator.store import destination, outbox, points, schema
from aggregator.store.destination import Destination
from aggregator.store.feeds import Forecasts, PointFeed, RoundsFeed
from aggregator.store.influx import Influx, InfluxError
from aggregator.store.outbox import Lane, Range
from aggregator.store.overwrites import Overwrites
from aggregator.store.points import Stretch
from aggregator.store.sender import BATCH, PointSender
from fedsense.errors import InputError, OperationError
from fedsense.storage.database import transaction

log = logging.getLogger(__name__)

# In seconds:
POLL = 0.1  # between looks at an empty outbox
CHECK = 10.0  # between checks of an idle InfluxDB, and at most between tries of a failing one
RETRY_REFUSED = 60.0
_COMPACT = 60.0
_LAST_CALL = 3.0  # for what is still waiting when the aggregator stops

_LIVE_SLOTS = 32  # of one range; the older ones, as after an outage, join the backlog
_RANGES = 2_000  # looked at for one batch
_RUSH = 0.5  # seconds that a large network's revised slots wait for the rest of its newest
_LONGEST_RUSH = 30.0  # seconds of such waits, after which none comes until all has been sent


@contextmanager
def delivering(
    db: sqlite3.Connection, folder: Path, settings: InfluxSettings | None, shard: int = 0
) -> Iterator[Callable[[], OutboxStatus | None]]:
    """Deliver while the block runs, and yield a function that gives the status.

    Enter it before anything is posted, even with no `settings`. Call the function on `db`'s thread.
    """
    destination.configure(db, settings)
    if settings is None:
        yield lambda: None
        return
    with closing(Influx(settings)) as influx:
        courier = _Courier(folder, influx, shard)
        thread = threading.Thread(target=courier.run, name="delivery", daemon=True)
        thread.start()
        try:
            yield lambda: courier.status(db)
        finally:
            courier.stop()
            thread.join(_LAST_CALL + 2)


class _Batch(NamedTuple):
    """The outbox's rows `ids` come to these `stretches`, and the ranges `left` for later."""

    lane: Lane
    ids: list[int]
    stretches: list[Stretch]
    left: list[Range]


class _Courier:
    def __init__(self, folder: Path, influx: Influx, shard: int) -> None:
        self._folder, self._influx, self._shard = folder, influx, shard
        self._sender = PointSender(influx)
        self._stopping, self._deadline = threading.Event(), float("inf")
        self._in_touch = False  # whether the last request, and the check before it, went well
        self._failure: str | None = None
        self._refusal: str | None = None  # why points are in the refused lane
        self._feeds: list[PointFeed] = [RoundsFeed(folder), Forecasts()]
        self._feed_refusals: dict[PointFeed, tuple[float, str]] = {}  # when to try again, and why
        self._check_at = self._refused_at = self._compact_at = self._rush_ends = 0.0
        self._rush_began = math.inf

    def status(self, db: sqlite3.Connection) -> OutboxStatus:
        refusals = (reason for _, reason in list(self._feed_refusals.values()))
        error = self._failure or self._refusal or next(refusals, None)
        # Until InfluxDB has been checked, nothing says that it is up to date: the marker is due.
        pending = int(not self._in_touch) + outbox.pending(db)
        pending += sum(feed.pending(db) for feed in self._feeds)
        return OutboxStatus(pending, self._sender.rejected, error)

    def stop(self) -> None:
        self._deadline = time.monotonic() + _LAST_CALL
        self._stopping.set()

    def run(self) -> None:
        with closing(schema.connect(self._folder)) as self._db:
            self._destination = Destination(self._db, self._influx, self._shard)
            self._overwrites = Overwrites(self._db, self._influx)
            pause = 0.0
            while time.monotonic() < self._deadline:
                stopping = self._stopping.wait(pause)
                try:
                    pause = 0.0 if self._take_turn() else POLL
                except Exception as error:  # the thread must outlive any fault, and report it
                    self._fail(error)
                    pause = min(2 * pause + POLL, CHECK)
                if stopping and pause:
                    return

    def _fail(self, error: Exception) -> None:
        if str(error) != self._failure:
            foreseen = isinstance(error, OperationError | InputError | sqlite3.Error)
            log.warning("%s. Points wait in the outbox.", error, exc_info=not foreseen)
        self._failure, self._in_touch = str(error), False
        self._destination.try_reading_again()
        with suppress(OperationError, sqlite3.Error):
            self._compact()

    def _take_turn(self) -> bool:
        """Do what is due, and return whether there may be more."""
        now = time.monotonic()
        if not self._in_touch:
            # A marker alone tells a bad address, name or token from bad points, in one request.
            self._influx.read_credentials()
            self._destination.check()
            self._mark_alone()
            self._in_touch, self._check_at = True, now + CHECK
        lanes = list(Lane) if now >= self._refused_at else [Lane.LIVE, Lane.BACKLOG]
        lane = self._first_waiting(lanes)
        if lane != Lane.LIVE and now < self._rush_ends:
            self._stopping.wait(POLL)
            return True
        feeds = [] if lane == Lane.LIVE else [f for f in self._feeds if self._is_due(f, now)]
        if feeds or lane is not None or now >= self._check_at:
            self._destination.check()  # which may put more in the outbox
            self._check_at = now + CHECK
        for feed in feeds:
            self._deliver_feed(feed)
        if (lane := self._first_waiting(lanes)) is not None:
            self._deliver(self._gather(lane))
        elif self._destination.marker_is_old:
            self._mark_alone()
        if lane is None and not feeds:
            self._rush_began = math.inf
        self._failure = None
        return bool(feeds) or lane is not None

    def _is_due(self, feed: PointFeed, now: float) -> bool:
        refusal = self._feed_refusals.get(feed)
        return feed.is_due(self._db) if refusal is None else now >= refusal[0]

    def _first_waiting(self, lanes: list[Lane]) -> Lane | None:
        (first,) = self._db.execute("SELECT min(lane) FROM outbox").fetchone()
        return Lane(first) if first in lanes else None

    def _gather(self, lane: Lane) -> _Batch:
        batch, room = _Batch(lane, [], [], []), BATCH
        # In a large network every sensor's newest slot goes first, and those revised come after.
        (sensors,) = self._db.execute("SELECT count(*) FROM sensors WHERE own").fetchone()
        live_slots = min(max(BATCH // (2 * sensors + 1), 1), _LIVE_SLOTS)
        for ids, ranges in outbox.newest(self._db, lane, _RANGES):
            if room < _LIVE_SLOTS:
                break
            batch.ids.extend(ids)
            for wanted in ranges:
                limit = min(room, live_slots) if lane == Lane.LIVE else room
                stretch = points.stretch(self._db, wanted, limit)
                if stretch.slots:
                    batch.stretches.append(stretch)
                    room -= len(stretch.slots)
                if len(stretch.slots) == limit:
                    last = stretch.slots[-1].time - 1 if stretch.slots else wanted.last
                    if last >= wanted.first:
                        batch.left.append(wanted._replace(last=last))
        if lane == Lane.LIVE and batch.left and live_slots < _LIVE_SLOTS:
            self._rush_began = min(self._rush_began, now := time.monotonic())
            self._rush_ends = min(now + _RUSH, self._rush_began + _LONGEST_RUSH)
        return batch

    def _deliver(self, batch: _Batch) -> None:
        readable, live = self._destination.readable, batch.lane == Lane.LIVE
        slots = list(self._overwrites.assign(batch.stretches, readable=readable, live=live))
        self._destination.begin()
        kept, reason = self._sender.send([points.slot_line(*slot) for slot in slots])
        self._destination.mark()
        refused: dict[int, list[int]] = defaultdict(list)
        for stretch, slot, _ in map(slots.__getitem__, kept):
            refused[stretch.sensor].append(slot.time)
        with transaction(self._db):
            outbox.remove(self._db, batch.ids)
            outbox.add(self._db, max(batch.lane, Lane.BACKLOG), batch.left)
            ranges = (Range(sensor, min(times), max(times)) for sensor, times in refused.items())
            outbox.add(self._db, Lane.REFUSED, ranges, behind=True)
            self._destination.save()
            if not outbox.newest(self._db, Lane.REFUSED, 1):
                self._refusal = None
        if reason is not None:
            if self._refusal is None:
                log.warning("%s. Those points wait in the outbox.", reason)
            if self._refusal is None or batch.lane == Lane.REFUSED:
                self._refused_at = time.monotonic() + RETRY_REFUSED
            self._refusal = reason
            self._compact()

    def _deliver_feed(self, feed: PointFeed) -> None:
        lines, bookmark = feed.unsent(self._db)
        self._destination.begin()
        _, reason = self._sender.send(lines)
        self._destination.mark()
        with transaction(self._db):
            self._destination.save()
            for column, value in bookmark.items() if reason is None else ():
                self._db.execute(f"UPDATE destination SET {column} = ?", (value,))
        if reason is None:
            self._feed_refusals.pop(feed, None)
            return
        if feed not in self._feed_refusals:
            log.warning("%s. Those points wait.", reason)
        self._feed_refusals[feed] = time.monotonic() + RETRY_REFUSED, reason

    def _mark_alone(self) -> None:
        self._destination.begin()
        self._destination.try_reading_again()  # InfluxDB 3 makes the database on the first write
        try:
            self._destination.mark()
        except InfluxError as error:
            if error.status != 404:
                raise
            self._destination.refill()
            if self._influx.settings.token_file is not None:
                raise
            self._influx.create_database()
            self._destination.mark()
        with transaction(self._db):
            self._destination.save()

    def _compact(self) -> None:
        if time.monotonic() >= self._compact_at:
            self._compact_at = time.monotonic() + _COMPACT
            with transaction(self._db):
                outbox.compact(self._db)
