"""One sensor's rows on its device: its readings, their privatised values and the owner's view."""

import secrets
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from fedsense.arrays import Flags, Floats
from fedsense.protocol.recovery import Span, Update
from fedsense.readings.kinds import Tally
from fedsense.readings.signals import Kind
from fedsense.recovery.solver import Estimate
from fedsense.timeline.slots import Step

_LONGEST_HOLE = 10_000  # slots of the owner's view that are made up after the device was off


class Unsealed(NamedTuple):
    """A slot that has yet to be privatised: what its raw readings come to, and their number."""

    slot: int
    reading: float
    readings: int


def owner_rows(
    db: sqlite3.Connection,
) -> Iterator[tuple[str, str, str, int, float, float, float, bool, bool]]:
    """Signal, sensor, step, slot, value, low, high, reported and suspect, for every known slot."""
    yield from db.execute(
        """
        SELECT signal, sensor, step, slot,
               iif(good, reading, estimate), iif(good, reading, low),
               iif(good, reading, high), reading NOT NULL, suspect
        FROM series JOIN (SELECT *, reading NOT NULL AND NOT suspect AS good FROM slots)
            ON id = series
        WHERE good OR low NOT NULL ORDER BY signal, sensor, step, slot
        """
    )


def noisy_times(db: sqlite3.Connection, series: Iterable[int]) -> list[tuple[int, int]]:
    """For each step that these `series` have, the times that their noisy values lie between."""
    rows = db.execute(
        "SELECT step, min(slot), max(slot) FROM series JOIN slots ON slots.series = id "
        f"WHERE scale > 0 AND id IN ({', '.join(map(str, series))}) GROUP BY step"
    )
    return [(Step(step).start(first), Step(step).start(last + 1)) for step, first, last in rows]


class Journal:
    """Call the methods that write inside `database.transaction`."""

    def __init__(self, db: sqlite3.Connection, signal: str, sensor: str, step: str) -> None:
        self._db, key = db, (signal, sensor, step)
        db.execute("INSERT OR IGNORE INTO series (signal, sensor, step) VALUES (?, ?, ?)", key)
        (
            self.series,
            self.oldest,
            self.id,
            self.numbered,
            self.stored,
            self.bookmark,
            first,
            stop,
        ) = db.execute(
            "SELECT id, oldest, journal, numbered, stored, bookmark, barred_first, barred_stop "
            "FROM series WHERE (signal, sensor, step) = (?, ?, ?)",
            key,
        ).fetchone()
        self.barred = range(first or 0, stop or 0)
        if self.id is None:
            self.renew_id()

    def renew_id(self) -> None:
        """Have the aggregator take this for a new journal, and so ask for all of it."""
        self.id = 1 + secrets.randbelow(2**32 - 1)
        self._db.execute("UPDATE series SET journal = ? WHERE id = ?", (self.id, self.series))

    def bar(self, first: int, stop: int) -> None:
        """Never privatise these slots, nor any between them and those barred before."""
        if self.barred:
            first, stop = min(first, self.barred.start), max(stop, self.barred.stop)
        self.barred = range(first, stop)
        query = "UPDATE series SET barred_first = ?, barred_stop = ? WHERE id = ?"
        self._db.execute(query, (first, stop, self.series))

    def keep_bookmark(self, bookmark: str | None) -> None:
        self.bookmark = bookmark
        self._db.execute("UPDATE series SET bookmark = ? WHERE id = ?", (bookmark, self.series))

    def keep_stored(self) -> None:
        query = "UPDATE series SET stored = ?1 WHERE id = ?2 AND stored != ?1"
        self._db.execute(query, (self.stored, self.series))

    def adopt(self, series: int) -> None:
        """Take over what another `series` of the same step had yet to privatise, or to deliver."""
        query = "SELECT stored, numbered FROM series WHERE id = ?"
        stored, numbered = self._db.execute(query, (series,)).fetchone()
        self._db.execute(
            "UPDATE OR REPLACE slots SET series = ?1, number = number - ?3 + ?4 "
            "WHERE series = ?2 AND count AND (number IS NULL OR number > ?3) "
            "AND slot NOT IN (SELECT slot FROM slots WHERE series = ?1 AND number NOT NULL)",
            (self.series, series, stored, self.numbered),
        )
        self._db.execute("UPDATE undated SET series = ? WHERE series = ?", (self.series, series))
        self._count_updates(max(numbered - stored, 0))

    def convert(self, scale: float, offset: float) -> None:
        """Put into another unit the raw readings that have no privatised value yet."""
        terms = scale, offset, self.series
        self._db.execute(
            "UPDATE slots SET total = ?1 * total + ?2 * count, reading = ?1 * reading + ?2 "
            "WHERE series = ?3 AND number IS NULL",
            terms,
        )
        self._db.execute("UPDATE undated SET reading = ?1 * reading + ?2 WHERE series = ?3", terms)

    def add_readings(self, readings: Iterable[tuple[int, float]], kind: Kind) -> None:
        """Add (slot, reading) pairs. A slot's privatised value, once drawn, stays as it is."""
        query = "SELECT total, second_total, count FROM slots WHERE series = ? AND slot = ?"
        for slot, pairs in groupby(readings, itemgetter(0)):
            tally = Tally(*self._db.execute(query, (self.series, slot)).fetchone() or ())
            for _, reading in pairs:
                tally = tally.add(kind, reading)
            self._db.execute(
                "INSERT INTO slots (series, slot, total, second_total, count, reading) "
                "VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (series, slot) "
                "DO UPDATE SET (total, second_total, count, reading) = (?3, ?4, ?5, ?6)",
                (self.series, slot, *tally, tally.value(kind) if tally.readings > 1 else reading),
            )

    def unsealed(self) -> list[Unsealed]:
        """The slots that have readings and no privatised value yet, in order."""
        rows = self._db.execute(
            "SELECT slot, reading, count FROM slots INDEXED BY unsealed "
            "WHERE series = ? AND count > 0 AND number IS NULL AND reading NOT NULL ORDER BY slot",
            (self.series,),
        )
        return list(map(Unsealed._make, rows))

    def complete_sum(self, slot: int, share: float | None) -> None:
        """Scale up a sum that has a `share` of its readings, or with None make it a gap.

        A reading that comes later undoes this.
        """
        query = "UPDATE slots SET reading = total / ? WHERE series = ? AND slot = ?"
        self._db.execute(query, (share, self.series, slot))

    def seal(self, updates: Sequence[Update], withheld: Iterable[int]) -> None:
        """Number and store `updates`, and mark the `withheld` slots as never to have one."""
        rows: list[tuple[float | None, float | None, int, int, int]] = [
            (update.value, update.noise_scale, number, self.series, slot)
            for number, update in enumerate(updates, self.numbered + 1)
            for slot in update.slots
        ]
        self._db.executemany(
            "UPDATE slots SET (value, scale, number) = (?, ?, ?) WHERE series = ? AND slot = ?",
            rows + [(None, None, 0, self.series, slot) for slot in withheld],
        )
        self._count_updates(len(updates))

    def has_values(self, first: int, stop: int) -> bool:
        query = "SELECT 1 FROM slots WHERE series = ? AND slot >= ? AND slot < ? AND number > 0"
        return self._db.execute(query, (self.series, first, stop)).fetchone() is not None

    def _count_updates(self, count: int) -> None:
        self.numbered += count
        query = "UPDATE series SET numbered = ? WHERE id = ?"
        self._db.execute(query, (self.numbered, self.series))

    def updates(self, after: int) -> Iterator[tuple[int, Update]]:
        """The updates that are still kept, with their numbers, from the one `after` a number."""
        rows = self._db.execute(  # SQLite starts its search from the first bound on `number`
            "SELECT number, value, scale, slot FROM slots INDEXED BY updates "
            "WHERE series = ? AND number > ? AND number > 0 ORDER BY number, slot",
            (self.series, after),
        )
        for (number, value, scale), slots in groupby(rows, itemgetter(0, 1, 2)):
            yield number, Update.covering([row[3] for row in slots], value, scale)

    def readings(self, first: int, stop: int) -> Floats:
        """(slots,): the raw means, NaN in gaps."""
        means: Floats = self._columns(first, stop, "reading")[0]
        return means

    def values(self, first: int, stop: int) -> Floats:
        """(3, slots): each privatised value, its noise scale, and how many slots share it."""
        table = self._columns(first, stop, "value", "scale", "number")
        numbers = np.nan_to_num(table[2])
        ordered = np.sort(numbers)
        table[2] = ordered.searchsorted(numbers, "right") - ordered.searchsorted(numbers)
        return table

    def view(self, first: int, stop: int) -> Floats:
        """(4, slots): the readings that aren't suspect, and the owner's value, low and high."""
        sound = "iif(suspect, NULL, reading)"
        return self._columns(first, stop, sound, "estimate", "low", "high")

    def _columns(self, first: int, stop: int, *columns: str) -> Floats:
        rows = self._db.execute(
            f"SELECT slot - ?2, {', '.join(columns)} FROM slots "
            "WHERE series = ?1 AND slot >= ?2 AND slot < ?3",
            (self.series, first, stop),
        ).fetchall()
        known = np.array(rows, float).reshape(-1, 1 + len(columns)).T
        table = np.full((len(columns), stop - first), np.nan)
        table[:, known[0].astype(int)] = known[1:]
        return table

    def unviewed(self, first: int, most: int) -> Span | None:
        """The latest stretch from `first` on, of at `most` so many slots, that no field covered."""
        if (newest := self._newest_viewed()) is None:
            return None
        query = (
            "SELECT min(slot), max(slot) + 1 FROM slots INDEXED BY unviewed "
            "WHERE series = ? AND NOT viewed AND slot >= ? AND slot < ?"
        )
        _, stop = self._db.execute(query, (self.series, first, newest)).fetchone()
        if stop is None:
            return None
        span: Span = self._db.execute(
            query, (self.series, max(first, stop - most), stop)
        ).fetchone()
        return span

    def mark_viewed(self, slots: range) -> None:
        """Record that a field covered `slots`, and that none covered those skipped before them."""
        last = self._newest_viewed()
        since = slots.start if last is None else max(last + 1, slots.start - _LONGEST_HOLE)
        self._db.executemany(
            "INSERT INTO slots (series, slot, viewed) VALUES (?, ?, ?) "
            "ON CONFLICT (series, slot) DO UPDATE SET viewed = 1 WHERE excluded.viewed > viewed",
            ((self.series, s, s in slots) for s in range(min(since, slots.start), slots.stop)),
        )

    def _newest_viewed(self) -> int | None:
        query = "SELECT slot FROM slots WHERE series = ? AND viewed ORDER BY slot DESC LIMIT 1"
        return next((slot for (slot,) in self._db.execute(query, (self.series,))), None)

    def add_view(self, slots: range, view: Estimate, suspect: Flags) -> None:
        columns = (column.tolist() for column in (*view, suspect))
        self._db.executemany(
            "UPDATE slots SET (estimate, low, high, suspect) = (?, ?, ?, ?) "
            "WHERE slot = ? AND series = ?",
            ((*row, self.series) for row in zip(*columns, slots, strict=True)),
        )

    def prune(self, count: int, present: int) -> None:
        """Keep the latest `count` slots that have readings, so that a wrong time deletes none.

        The limit is recorded, and a forgotten slot is never privatised again.
        """
        forgotten = self._db.execute(
            "SELECT slot FROM slots WHERE series = ? AND count > 0 "
            "ORDER BY slot DESC LIMIT 1 OFFSET ?",
            (self.series, count),
        ).fetchone()
        if forgotten is not None:
            self.oldest = forgotten[0] + 1
            query = "UPDATE series SET oldest = ? WHERE id = ?"
            self._db.execute(query, (self.oldest, self.series))
        self._db.execute(
            "DELETE FROM slots WHERE series = ?1 AND slot < max(?2, ?3) "
            "AND (slot < ?2 OR NOT count)",
            (self.series, self.oldest, present - count),
        )
