"""Picking one sensor's reading out of a message: a number, a JSON object, a line or a CSV row."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, lru_cache

from edge_agent.sources.messages import SourceMessage, look_up
from edge_agent.sources.source import Reading, SourceError
from edge_agent.sources.times import TimeReader
from fedsense.config.source_settings import PickSettings
from fedsense.errors import InputError
from fedsense.readings import units
from fedsense.readings.cells import CellReader, Content, flag_subject, says_invalid
from fedsense.readings.signals import QUANTITIES

ONLY_GAPS = "its values are empty, flagged or codes for no reading"

_cell_reader = cache(CellReader)  # a hub's thousands of sensors share a few


class Picker:
    """Picks one sensor's readings out of a source's messages.

    `has_seen_key` turns true at the first message that holds a value for this sensor.

    `decimal` is the decimal mark, which a CSV file may show when the settings don't give it.
    """

    def __init__(self, settings: PickSettings, signal: str | None, unit: str | None) -> None:
        self.settings, self.key, self.selector = (
            settings,
            settings.key_for(signal),
            settings.selector,
        )
        self.times = TimeReader(settings)
        self.decimal: str | None = settings.decimal
        self.has_seen_key = False
        self._scale, self._offset = settings.conversion(signal, unit)
        self._possible: tuple[float, float] | None = None  # as a message writes the number
        self._unit, self._molar_mass = unit, None
        if quantity := QUANTITIES.get(signal or ""):
            self._unit, self._molar_mass = unit or quantity.unit, quantity.molar_mass
            with suppress(InputError):  # in a unit of the user's own, the range isn't known
                ends = quantity.range_in(self._unit)
                low, high = sorted((end - self._offset) / self._scale for end in ends)
                self._possible = low, high

    def value_in(self, message: SourceMessage) -> object:
        """What the message holds for this sensor, or None if it is another's."""
        content, value = message.content, None
        if isinstance(content, Mapping | list):
            if all(str(look_up(content, key)) == wanted for key, wanted in self.selector.items()):
                if message.fault is not None:
                    raise message.fault
                value = look_up(content, self.key)
        elif self.settings.pattern is not None and isinstance(content, str):
            value = (match := re.search(self.settings.pattern, content)) and match[1]
        elif not self.selector:
            value = content
        self.has_seen_key |= value is not None
        return value

    def not_yet_seen(self) -> SourceError:
        """Other sensors' messages are normal, but until ours comes the config may be wrong."""
        if self.settings.pattern is not None:
            return SourceError("no message yet matches its `pattern`", self.settings.pattern)
        if self.selector:
            return SourceError(f"no message yet is this sensor's and has the key {self.key!r}")
        return SourceError(f"no message yet has the key {self.key!r}")

    def reading(self, value: object, message: SourceMessage) -> Reading | None:
        """The reading in the signal's unit, or None for a gap. Raises `SourceError`."""
        cell = _cell_reader(self.decimal, self.settings.missing, self._possible).read(value)
        if cell.content in (Content.WORD, Content.GARBLED):
            raise SourceError(
                "skipped a value that is not a number. Check `key`, `pattern` and `format`, "
                "or list it under `missing`"
            )
        # On a line of text, 21,40 is as likely to be two readings as one.
        is_spelt = isinstance(value, str) and re.search(r"\d[, ]\d", value)
        if cell.content is Content.DOUBTFUL or (is_spelt and self.decimal is None):
            raise SourceError(
                "skipped a number with a comma or a space. Set `decimal` or `pattern`"
            )
        if cell.content is not Content.NUMBER or self._is_flagged(message.content):
            return None
        scale, offset = self._stated_in(message.content) or (self._scale, self._offset)
        return Reading(cell.value * scale + offset, self.times.read(message))

    def _stated_in(self, record: object) -> units.Conversion | None:
        """From the `unit` beside a `value`, as in OpenAQ's rows, unless the settings convert."""
        own = self.settings
        if self.key != "value" or (own.unit, own.scale, own.offset) != (None, 1, 0):
            return None
        if self._unit is None or not (stated := units.symbol(str(look_up(record, "unit")))):
            return None
        try:
            return units.conversion(stated, self._unit, self._molar_mass)
        except InputError:
            raise SourceError(
                f"skipped a reading in {stated}, which isn't this signal's kind of unit. "
                "Check `where`, or give the source its `unit`"
            ) from None

    def _is_flagged(self, record: object) -> bool:
        stated = [entry.rpartition("=") for entry in self.settings.missing if "=" in entry]
        if any(str(look_up(record, key)).lower() == flag.lower() for key, _, flag in stated):
            return True
        return isinstance(record, Mapping) and any(
            isinstance(record[name], str | int | float) and says_invalid(name, record[name])
            for name in _flags_of(self.key, tuple(record))
        )


@lru_cache(maxsize=256)
def _flags_of(key: str, names: tuple[str, ...]) -> list[str]:
    """Those of a message's keys that flag the reading at `key`, or the whole message."""
    own = flag_subject(f"{key} flag")
    return [name for name in names if name != key and flag_subject(str(name)) in ("", own)]
