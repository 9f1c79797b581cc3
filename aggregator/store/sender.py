"""Sends points to InfluxDB. Each ends accepted, rejected for good, or kept for another try."""

import logging
import re
from collections import deque
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from aggregator.store.influx import Influx, InfluxError

log = logging.getLogger(__name__)

BATCH = 10_000
"""Points in a request; InfluxDB's manual advises 5,000 to 10,000."""

_MOST_REFUSALS = 16  # for a batch: enough to find one point in it by halving
_EXPIRED = re.compile(r"partial write: (points beyond|dropped \d+ points outside) retention")
_DROPPED = re.compile(r"dropped=(\d+)[^=]*$")


class WriteOutcome(NamedTuple):
    kept: list[int]
    """Indices of the lines that a mended server may take, as after a field type conflict."""
    reason: str | None


class PointSender:
    def __init__(self, influx: Influx) -> None:
        self._influx = influx
        self._most_lines = BATCH
        self.rejected = 0
        """Points older than the retention policy, or that no server could parse."""

    def send(self, lines: Sequence[str]) -> WriteOutcome:
        """Raises `InfluxError` if the fault isn't in the points. Then all are to be kept."""
        parts = deque([list(range(len(lines)))] if lines else [])
        kept: list[int] = []
        refusals, reason = 0, None
        while parts:
            part = parts.popleft()
            if len(part) > self._most_lines:
                parts += [part[: self._most_lines], part[self._most_lines :]]
                continue
            try:
                self._influx.write([lines[index] for index in part])
            except InfluxError as error:
                if error.status == 413 and len(part) > 1:
                    self._most_lines = len(part) // 2
                    parts.append(part)
                elif error.status not in (400, 422):
                    raise
                elif hopeless := _hopeless(error.reason, len(part)):
                    self._reject(hopeless, error)
                else:
                    refusals, reason = refusals + 1, str(error)
                    if len(part) in (1, _dropped(error.reason)) or refusals > _MOST_REFUSALS:
                        kept += part
                    else:
                        parts += _split(part, lines)
        return WriteOutcome(kept, reason if kept else None)

    def _reject(self, count: int, error: InfluxError) -> None:
        before, self.rejected = self.rejected, self.rejected + count
        if self.rejected.bit_length() > before.bit_length():
            log.warning("%s. Points rejected so far: %d. SQLite keeps them.", error, self.rejected)


def _hopeless(reason: str, sent: int) -> int:
    """How many points were refused for good, if the server wrote all the others. Otherwise 0."""
    if _EXPIRED.search(reason):
        return _dropped(reason)
    unparsed = reason.count("unable to parse '")
    return unparsed if unparsed == sent or "partial write: unable to parse" in reason else 0


def _dropped(reason: str) -> int:
    match = _DROPPED.search(reason)
    return int(match[1]) if match else 0


def _split(part: list[int], lines: Sequence[str]) -> list[list[int]]:
    """By measurement, to which a field's type belongs, or else in halves."""

    def measurement(index: int) -> str:
        return lines[index].partition(",")[0]

    groups = [list(group) for _, group in groupby(sorted(part, key=measurement), measurement)]
    return groups if len(groups) > 1 else [part[: len(part) // 2], part[len(part) // 2 :]]
