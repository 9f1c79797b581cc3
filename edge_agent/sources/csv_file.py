"""A CSV file that a logger appends to, or writes anew."""

import csv
import re
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from edge_agent.sources.messages import SourceMessage
from edge_agent.sources.picking import ONLY_GAPS, Picker
from edge_agent.sources.rotation import Bookmark, FileFollower, Jump
from edge_agent.sources.source import Complaints, Reading, SourceError
from edge_agent.sources.times_read import Span, TimesRead
from fedsense.config.source_settings import CsvSettings
from fedsense.readings.cells import CellReader, tidy

_SEPARATORS = ";\t|,"  # the comma last: with the others, it may be a decimal comma
_FUTURE = 3600  # seconds. A row dated further ahead is misdated, and mustn't hide those before it
_MOST_BATCHES = 10  # in one poll, which then takes about half a second
_LOOK_AHEAD = 2**18  # bytes, in which to find a number that shows the decimal mark


class _Position(msgspec.Struct, frozen=True, omit_defaults=True):
    """It keeps the header, as a file that was rotated by truncation starts without one.

    `latest` is the bookmarked row's time, and `read` holds the times of all rows so far. Once the
    file has been written anew, rows dated within `repeats` are those that it had before.
    """

    bookmark: Bookmark | None = None
    columns: tuple[str, ...] = ()
    latest: float | None = None
    read: tuple[Span, ...] = ()
    repeats: tuple[Span, ...] = ()
    decimal: str | None = None
    may_group_thousands: bool = False


class CsvSource:
    def __init__(self, settings: CsvSettings, picker: Picker, position: str | None) -> None:
        self._saved = saved = msgspec.json.decode(position or "{}", type=_Position)
        self._read = TimesRead(saved.read)
        if not saved.read and saved.latest is not None:  # as version 0.1 saved it
            self._read = TimesRead([(0, min(saved.latest, time.time() + _FUTURE))])
        self._settings, self._picker = settings, picker
        self._columns, self._decimal = settings.columns or saved.columns, saved.decimal
        self._repeats, picker.times.latest = TimesRead(saved.repeats), saved.latest
        self._follower = FileFollower(settings.path, saved.bookmark)
        self._complaints = Complaints(str(settings.path))
        self._commas_separate = True
        self._looked_ahead, self._may_group_thousands = False, saved.may_group_thousands
        self._trouble: str | None = None
        # Of lines that a header may yet show to have been a title above it.
        self._doubts: list[SourceError] = []

    @property
    def position(self) -> str:
        saved = replace(self._saved, bookmark=self._follower.bookmark, read=tuple(self._read.spans))
        return msgspec.json.encode(saved).decode()

    @property
    def problem(self) -> str | None:
        if self._trouble is None and self._follower.unfinished:
            return "csv: its last row has no line end, and waits as it may be half written"
        return self._trouble and f"csv: {self._trouble}"

    def poll(self) -> list[Reading]:
        readings: list[Reading] = []
        try:
            for line in self._lines(until=lambda: bool(readings)):
                if isinstance(line, Jump):
                    self._jumped(line)
                elif reading := self._take(_decoded(line)):
                    readings.append(reading)
            self._voice_doubts()
        except (OSError, SourceError) as error:
            self._trouble = self._complaints.add(error)
        except (EOFError, zlib.error):
            damaged = SourceError("a compressed copy is damaged. Move it away")
            self._trouble = self._complaints.add(damaged)
            self._follower.close()
        return readings

    def close(self) -> None:
        self._follower.close()

    def _lines(self, until: Callable[[], bool]) -> Iterator[bytes | Jump]:
        """A poll with no reading says that the file has no more, so others' rows don't end it."""
        for _ in range(_MOST_BATCHES):
            yield from self._follower.lines()
            if until() or self._follower.at_end:
                return

    def _jumped(self, jump: Jump) -> None:
        self._trouble = None
        if jump is Jump.TO_TOP:
            self._repeats, self._picker.times.latest = TimesRead(self._read.spans), None
        else:
            self._repeats = TimesRead(self._saved.repeats)
            self._picker.times.latest = self._saved.latest

    def _voice_doubts(self) -> None:
        for error in self._doubts:
            self._trouble = self._complaints.add(error)
        self._doubts.clear()

    def _take(self, line: str) -> Reading | None:
        try:
            row = self._row(line) if line.strip(_SEPARATORS) else None
        except (SourceError, csv.Error) as error:
            self._doubts.append(SourceError(str(error)))
            return None
        try:
            reading = None if row is None else self._reading(SourceMessage(row))
        except SourceError as error:
            self._trouble = self._complaints.add(error)
            return None
        return reading if reading and self._is_new(reading) else None

    def _row(self, line: str) -> dict[str, str] | None:
        """A row's cells by column, or None if the line is a header."""
        splits = [_cells(line, separator) for separator in _SEPARATORS if separator in line]
        for cells in splits:
            if tidy(self._picker.key).lower() in map(str.lower, cells):
                self._columns = tuple(cells if cells[-1] else cells[:-1])
                self._doubts.clear()
                self._trouble = None
                return None
        if not self._columns:
            key = self._picker.key
            raise SourceError(f"no header yet has a column {key!r}. Set `key` or `columns`")
        width = len(self._columns)
        row = next((c for c in splits if len(c) >= width and not any(c[width:])), None)
        if row is None:
            raise SourceError("skipped a row with more or fewer cells than the header")
        self._commas_separate = "," in line and row is splits[-1]
        return dict(zip(self._columns, row, strict=False))

    def _reading(self, row: SourceMessage) -> Reading | None:
        if (cell := self._picker.value_in(row)) is None:
            if not self._picker.has_seen_key:
                self._trouble = "no row yet has the values in `where`"
            return None
        if (written := self._picker.times.written(row)) is None:
            raise SourceError("rows need a time. Name its column in `time_key`")
        if not re.search(r"\d", str(written)) and not re.match(r"[-+]?\.?\d", str(cell)):
            return None  # units, or the like, below the header
        self._voice_doubts()
        self._picker.decimal = self._settings.decimal or self._decimal_for(str(cell))
        reading = self._picker.reading(cell, row)
        self._trouble = None if reading else ONLY_GAPS
        return reading

    def _decimal_for(self, cell: str) -> str | None:
        """The mark that the last clear cell had: after 23,7, the cell 3.529 is 3529."""
        if "," in cell or ("." in cell and self._decimal != "."):
            self._decimal = CellReader().settled_by([cell]).decimal or self._decimal
        if self._decimal is None and "," in cell and not self._looked_ahead:
            self._looked_ahead, reader = True, CellReader().settled_by(self._coming_cells())
            self._decimal = reader.decimal
            self._may_group_thousands |= reader.doubts_points
        if self._decimal is None and "," in cell:
            return None if self._commas_separate or self._may_group_thousands else ","
        self._may_group_thousands |= len(cell) == 3 and cell.isdecimal()  # 987, and then 1,012
        return self._decimal

    def _coming_cells(self) -> Iterator[str]:
        """This sensor's cells in the rows that follow."""
        columns, commas_separate = self._columns, self._commas_separate
        for line in self._follower.peek(_LOOK_AHEAD):
            with suppress(SourceError, csv.Error):
                row = self._row(_decoded(line))
                if row and (cell := self._picker.value_in(SourceMessage(row))) is not None:
                    yield str(cell)
        self._columns, self._commas_separate = columns, commas_separate

    def _is_new(self, reading: Reading) -> bool:
        """If it is, the bookmark moves to its row."""
        if (when := reading.time or 0.0) in self._repeats:
            return False
        if when <= time.time() + _FUTURE:
            self._read.add(when)
        self._follower.mark()
        self._saved = _Position(
            columns=self._columns,
            latest=when,
            repeats=tuple(self._repeats.spans),
            decimal=self._decimal,
            may_group_thousands=self._may_group_thousands,
        )
        return True


def _decoded(line: bytes) -> str:
    return line.decode("utf-8-sig", "replace").strip("\0\r\n ")


def _cells(line: str, separator: str) -> list[str]:
    return list(map(tidy, next(csv.reader([line], delimiter=separator, skipinitialspace=True))))
