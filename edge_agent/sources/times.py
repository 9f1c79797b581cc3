"""The time of a reading, as a message or a row writes it."""

import re
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from edge_agent.sources.messages import SourceMessage, look_up
from edge_agent.sources.source import SourceError
from fedsense.config.source_settings import PickSettings

_KEYS = ("timestamp", "time_stamp", "datetime", "ts", "date", "time")
_PLAUSIBLE = (1e9, 1e10)  # seconds since 1970: the years 2001 to 2286
# Seconds since 1970, which have ten digits, or milli-, micro- or nanoseconds.
_COUNT = re.compile(r"\d{1,10}(\.\d*)?|\d{13}|\d{16}|\d{19}")


class TimeReader:
    """Reads the times in a source's messages.

    `latest` is the last time read, which tells apart the two hours when clocks go back.
    """

    def __init__(self, settings: PickSettings) -> None:
        self._settings = settings
        self.latest: float | None = None

    def written(self, message: SourceMessage) -> object:
        """The time as the message has it, or None if the agent is to date the reading."""
        record, key = message.content, self._settings.time_key
        if not isinstance(record, Mapping | list):
            return message.time
        if key is not None:
            if (written := look_up(record, key)) is None:
                raise SourceError(f"skipped a reading with no {key!r}")
            return written
        if message.time is not None or not self._settings.trusts_times or isinstance(record, list):
            return message.time
        times = {k: record[name] for k, name in _named(tuple(record)) if record[name] is not None}
        if list(times) == ["date", "time"]:
            return f"{times['date']} {times['time']}"
        return next(iter(times.values()), None)

    def read(self, message: SourceMessage) -> float | None:
        """In seconds since 1970."""
        if (written := self.written(message)) is None:
            return None
        try:
            time = self._seconds(" ".join(str(written).split()))
        except (ValueError, OverflowError, OSError):
            raise SourceError(
                "skipped a reading whose time is not like 2025-01-31T12:00:00Z, nor seconds "
                "since 1970. Set `time_format`"
            ) from None
        if not _PLAUSIBLE[0] < time < _PLAUSIBLE[1]:
            raise SourceError(
                "skipped a reading whose time is decades off. Is its clock set? A number must "
                "count from 1970, and can't be a spreadsheet's count of days"
            )
        self.latest = time
        return time

    def _seconds(self, text: str) -> float:
        if self._settings.time_format is not None:
            written = datetime.strptime(text, self._settings.time_format)  # noqa: DTZ007
        elif _COUNT.fullmatch(text):
            return float(text if "." in text else f"{text[:10]}.{text[10:]}")
        else:
            written = datetime.fromisoformat(_plain_iso(text))
        if written.tzinfo is not None:
            return written.timestamp()
        zone = ZoneInfo(self._settings.timezone) if self._settings.timezone else None
        first, second = (written.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
        return second if self.latest is not None and first <= self.latest < second else first


@lru_cache(maxsize=256)
def _named(names: tuple[str, ...]) -> list[tuple[str, str]]:
    """Each of `_KEYS` that is among a message's `names`, and how it is spelt there."""
    spelt = {str(name).lower(): name for name in reversed(names)}
    return [(key, key if key in names else spelt[key]) for key in _KEYS if key in spelt]


def _plain_iso(text: str) -> str:
    """The few spellings that `fromisoformat` takes on Python 3.10."""
    text = re.sub(r"(?<=:\d\d)[.,]\d+", "", text.replace("/", "-").upper())
    return re.sub(r" ?([+-]\d\d):?(\d\d)$", r"\1:\2", re.sub(r" ?(Z|UTC)$", "+00:00", text))
