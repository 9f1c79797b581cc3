"""Sends each event to each receiver, through Apprise, in order and until it is taken."""

import hashlib
import logging
import sqlite3
import threading
from contextlib import closing
from pathlib import Path
from typing import Any

from aggregator.alerts import history
from fedsense.errors import InputError, OperationError
from fedsense.storage.database import transaction

log = logging.getLogger(__name__)

POLL = 0.5  # seconds
_LONGEST_PAUSE = 60.0  # seconds between tries
_MOST_EVENTS = 100  # in one message


class AlertReceiver:
    """One line of `notify_file`. Its URL may hold a password, so it is never shown or stored."""

    def __init__(self, url: str, place: str) -> None:
        from apprise import Apprise  # slow to import

        self.digest = hashlib.sha256(url.encode()).hexdigest()
        self._place, self._apprise = place, Apprise()
        if not self._apprise.add(url):
            raise InputError(
                f"{place} is not an address that Apprise knows, such as json://host/path for a "
                "webhook (jsons:// for HTTPS) or mailtos://user:password@example.org"
            )
        services: Any = self._apprise
        self._room = min(service.body_maxlen for service in services)

    def run(self, folder: Path, stop: threading.Event) -> None:
        with closing(history.connect(folder)) as db:
            pause, failing = 0.0, False
            while not stop.wait(pause):
                try:
                    pause, failing = 0.0 if self.send(db) else POLL, False
                except (OperationError, sqlite3.Error) as error:
                    if not failing:
                        log.warning("%s. Alerts wait for it.", error)
                    pause, failing = min(2 * pause + POLL, _LONGEST_PAUSE), True

    def send(self, db: sqlite3.Connection) -> bool:
        """Send the next events as one message, and return whether there were any."""
        events = db.execute(
            "SELECT id, firing, text FROM events "
            "WHERE id > (SELECT through FROM receivers WHERE digest = ?) ORDER BY id LIMIT ?",
            (self.digest, _MOST_EVENTS),
        ).fetchall()
        if not events:
            return False
        while len(body := "\n".join(text for _, _, text in events)) > self._room and events[1:]:
            events.pop()
        fired = sum(firing for _, firing, _ in events)
        counts = {"firing": fired, "resolved": len(events) - fired}
        title = "fedsense: " + ", ".join(f"{n} {state}" for state, n in counts.items() if n)
        taken = self._apprise.notify(
            body, title, notify_type="warning" if fired else "success", body_format="text"
        )
        error = None if taken else f"the receiver on {self._place} can't be reached, or refuses"
        with transaction(db):
            db.execute(
                "UPDATE receivers SET error = ?, through = max(through, ?) WHERE digest = ?",
                (error, events[-1][0] if taken else 0, self.digest),
            )
        if error is not None:
            raise OperationError(error)
        return True


def read(path: Path | None) -> list[AlertReceiver]:
    if path is None:
        return []
    try:
        lines = [line.strip() for line in path.read_text("utf-8-sig").splitlines()]
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"cannot read {path}: {error}") from error
    numbers = {url: n for n, url in enumerate(lines, 1) if url and not url.startswith("#")}
    if not numbers:
        raise InputError(f"{path} names no receiver. Give one Apprise URL on each line")
    return [AlertReceiver(url, f"line {n} of {path.name}") for url, n in numbers.items()]


def register(db: sqlite3.Connection, receivers: list[AlertReceiver]) -> None:
    """A new receiver starts from now, or where one that it replaces, as by a typo, left off."""
    digests = [receiver.digest for receiver in receivers]
    with transaction(db):
        through = dict(db.execute("SELECT digest, through FROM receivers"))
        (newest,) = db.execute("SELECT coalesce(max(id), 0) FROM events").fetchone()
        start = min((n for digest, n in through.items() if digest not in digests), default=newest)
        db.execute("DELETE FROM receivers")
        rows = [(digest, through.get(digest, start)) for digest in digests]
        db.executemany("INSERT INTO receivers VALUES (?, ?, NULL)", rows)
