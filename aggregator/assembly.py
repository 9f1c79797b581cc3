"""Builds a running aggregator from its settings."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from aggregator import roster
from aggregator.aggregator import Aggregator
from aggregator.recovery.job import RecoveryJob
from aggregator.settings import AggregatorSettings
from aggregator.store import schema
from aggregator.store.delivery import delivering
from aggregator.training.job import open_job
from fedsense.errors import InputError
from fedsense.privacy.identity import Authority
from fedsense.storage.database import exclusive
from fedsense.timeline.clock import SYSTEM, Clock

log = logging.getLogger(__name__)

# A slot touches a few pages of every sensor. SQLite's own limits, 2 MB of cache and 4 MB of log,
# would have thousands of sensors' pages read and copied again for each commit.
_ROOM = "PRAGMA cache_size = -65536; PRAGMA wal_autocheckpoint = 16000"


class Assembly(NamedTuple):
    node: Aggregator
    recovery: RecoveryJob


@contextmanager
def open_aggregator(settings: AggregatorSettings, clock: Clock = SYSTEM) -> Iterator[Assembly]:
    """The aggregator, holding its state folder and draining its outbox."""
    authority = None
    if settings.secure_sum and settings.authority is not None:
        authority = Authority.load(settings.authority)
    with ExitStack() as stack:
        stack.enter_context(exclusive(settings.state))
        db = stack.enter_context(closing(schema.connect(settings.state)))
        db.executescript(_ROOM)
        shard = settings.shard
        node = Aggregator(db, clock, authority, settings.timeout, shard.index, shard.count)
        node.outbox_status = stack.enter_context(
            delivering(db, settings.state, settings.influxdb, shard.index)
        )
        if settings.roster is not None:
            node.changed_roster = _RosterFile(settings.roster).changed
            node.enrol(roster.read(settings.roster))
        recovery = RecoveryJob(node, settings.signals, settings.owns)
        node.add(recovery)
        if shard.index == 0:
            node.add(
                stack.enter_context(closing(open_job(node, settings.training, settings.state)))
            )
        yield Assembly(node, recovery)
        node.save_status(running=False)


class _RosterFile:
    def __init__(self, path: Path) -> None:
        self._path, self._version = path, self._stat(path)

    def changed(self) -> roster.Roster | None:
        """The roster, if the file has changed and can be read."""
        if (version := self._stat(self._path)) == self._version:
            return None
        self._version = version
        try:
            return roster.read(self._path)
        except InputError as error:
            log.error("Keeping the roster as it was. %s", error)
            return None

    @staticmethod
    def _stat(path: Path) -> tuple[int, int] | None:
        return (path.stat().st_ino, path.stat().st_mtime_ns) if path.exists() else None
