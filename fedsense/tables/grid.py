"""Putting series onto the slots of one step."""

from collections.abc import Sequence
from datetime import timedelta, timezone, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from fedsense.arrays import Floats, Integers
from fedsense.errors import InputError
from fedsense.readings.kinds import slot_values
from fedsense.readings.signals import Kind
from fedsense.tables import amounts
from fedsense.tables.layout import Series
from fedsense.tables.limits import check_slots
from fedsense.tables.options import ReadingOptions
from fedsense.tables.slotting import DAY, SECOND, Slots, choose_slots, slower_step
from fedsense.tables.zones import local_offsets
from fedsense.timeline.slots import Step
from fedsense.timeline.window import Window


class SlotStarts(NamedTuple):
    """When slots start. `shift` is from UTC to their clock, if they follow elapsed time."""

    slots: Slots
    shift: int | None
    zone: tzinfo | None

    def starts(self, first: int, count: int) -> pd.DatetimeIndex:
        starts = self.slots.starts(first, count)
        return (
            _index(starts, None) if self.shift is None else _index(starts - self.shift, self.zone)
        )


class Grid(NamedTuple):
    """A file's readings, put onto regular slots.

    `values` is (sensors, slots), NaN in gaps. `times` are the slots' starts.
    """

    values: Floats
    times: pd.DatetimeIndex
    step: Step
    window: Window
    calendar: SlotStarts


class Timeline:
    """The slots that suit some series. Those of a day or more follow the local calendar, and
    shorter ones follow elapsed time.
    """

    def __init__(
        self, series: list[Series], sensors: int, options: ReadingOptions, notes: list[str]
    ):
        self._zone_name = options.timezone or next(
            filter(None, (s.stated.zone for s in series)), None
        )
        self._is_naive = self._zone_name is None and all(
            np.isnan(s.times.offset).all() and np.isnan(s.stated.offset) for s in series
        )
        offsets = [self._offsets(one) for one in series]
        self._zone = self._output_zone(offsets)
        self._shift: int | None = None  # from UTC to the slots' clock, if they follow elapsed time
        clocks = [self._clock(one, own) for one, own in zip(series, offsets, strict=True)]
        step = Step(options.step) if options.step else None
        hour_ending = any(s.times.day_end.any() for s in series)
        self._slots = choose_slots(clocks, step, hour_ending)
        if step is None and (step := slower_step(clocks, self._slots.step)):
            notes.append(
                f"rows come every {self._slots.step} in part and every {step} in part, so the step "
                f"is {step}. A shorter --step would be filled mostly by estimates"
            )
            self._slots = choose_slots(clocks, step, hour_ending)
        if self._zone is not None and self._slots.step.seconds * SECOND < DAY:
            start = _index(_micro(series[0].times.clock[:1]) - offsets[0][:1], self._zone)[0]
            self._shift = int(start.utcoffset().total_seconds()) * SECOND
            clocks = [self._clock(one, own) for one, own in zip(series, offsets, strict=True)]
            self._slots = choose_slots(clocks, step, hour_ending)
        if self._zone is None and any(map(_repeats_an_hour, series[:100])):
            notes.append(
                "an hour comes twice, as when clocks go back. Give --timezone to keep both"
            )
        numbers = [self._slots.of(clock) for clock in clocks]
        self._first, self._count = _span(series, numbers, self._slots, sensors, options)
        self._known = {id(one.times): clock for one, clock in zip(series, clocks, strict=True)}
        self._series = series  # keeps those ids in use

    def grid(
        self, series: list[Series], sensors: Sequence[str], kind: Kind, notes: list[str]
    ) -> Grid:
        """The series' readings, combined as their `kind` says in each slot that has several."""
        by_sensor: dict[str, list[Series]] = {sensor: [] for sensor in sensors}
        for one in series:
            by_sensor[one.station.sensor].append(one)
        values = np.full((len(sensors), self._count), np.nan)
        counts, coverage = np.zeros(values.shape, np.int32), {}
        for row, own in enumerate(by_sensor.values()):
            if own:
                readings, clocks = self._placed(own)
                places = self._slots.of(clocks) - self._first
                values[row] = slot_values(kind, readings, places, self._count)
                counts[row] = np.bincount(places, minlength=self._count)
                if kind == "amount" and counts[row].max() > 1:
                    coverage[row] = amounts.coverage(clocks, self._slots, self._first, self._count)
        notes += _combined(counts, kind)
        if kind == "amount":
            values = amounts.completed(values, coverage, notes)
        step, calendar = self._slots.step, SlotStarts(self._slots, self._shift, self._zone)
        window = Window(self._first, self._count, step.seconds)
        return Grid(values, calendar.starts(self._first, self._count), step, window, calendar)

    def _placed(self, series: list[Series]) -> tuple[Floats, Integers]:
        """One sensor's readings in time order, and their times. A row written twice counts once."""
        clocks = np.concatenate(
            [
                self._known[id(one.times)]
                if id(one.times) in self._known
                else self._clock(one, self._offsets(one))
                for one in series
            ]
        )
        readings = np.concatenate([one.values for one in series])
        places = self._slots.of(clocks) - self._first
        kept = np.flatnonzero(np.isfinite(readings) & (places >= 0) & (places < self._count))
        if (np.diff(clocks[kept]) <= 0).any():
            kept = kept[np.lexsort((readings[kept], clocks[kept]))]
            kept = kept[
                np.append(True, (np.diff(clocks[kept]) != 0) | (np.diff(readings[kept]) != 0))
            ]
        return readings[kept], clocks[kept]

    def _clock(self, one: Series, offsets: Integers) -> Integers:
        """Each time in microseconds, on the clock that the slots follow."""
        written = _micro(one.times.clock)
        if self._shift is not None:
            return written - offsets + self._shift
        if isinstance(self._zone, ZoneInfo):
            return _micro(_index(written - offsets, self._zone).tz_localize(None).to_numpy())
        return written

    def _offsets(self, one: Series) -> Integers:
        """Each time's offset from UTC, in microseconds."""
        if self._is_naive:
            return np.zeros(len(one.values), np.int64)
        offset = np.nan_to_num(one.times.offset, nan=0.0 if one.stated.utc else one.stated.offset)
        name = one.stated.zone or self._zone_name
        if name is not None and (unset := np.isnan(offset)).any():
            offset[unset] = local_offsets(one.times.clock[unset], name)
        # An export may list the hour that clocks skip, as long as it has no reading for it.
        if (unset := np.isnan(offset) & np.isfinite(one.values)).any():
            problem = "has no offset, though others have. Give --timezone"
            if name is not None:
                problem = f"was skipped by the clocks of {name}. If the logger keeps one offset "
                problem += "all year, leave the zone out"
            raise InputError(f"{_where(one, int(unset.argmax()))} {problem}")
        if np.isnan(offset).any():
            offset = pd.Series(offset).bfill().ffill().fillna(0).to_numpy()
        return offset.astype(np.int64) * SECOND

    def _output_zone(self, offsets: list[Integers]) -> tzinfo | None:
        if self._is_naive or self._zone_name is not None:
            return ZoneInfo(self._zone_name) if self._zone_name else None
        used = {int(end) for offset in offsets for end in (offset.min(), offset.max())}
        return timezone(timedelta(microseconds=used.pop() if len(used) == 1 else 0))


def _combined(counts: Integers, kind: Kind) -> list[str]:
    """Notes on the slots that had several readings."""
    if not (shared := counts > 1).any():
        return []
    verb = {"amount": "added up", "total": "reduced to the last"}.get(kind, "averaged")
    return [f"{counts[shared].sum():,} readings were {verb} in {shared.sum():,} cells"]


def _repeats_an_hour(one: Series) -> bool:
    """Whether the time stands still or goes back, but only in the small hours of a Sunday."""
    again = pd.DatetimeIndex(one.times.clock[1:][np.diff(_micro(one.times.clock)) <= 0])
    return len(again) > 0 and bool(((again.day_of_week == 6) & (again.hour <= 3)).all())


def _span(
    series: list[Series],
    numbers: list[Integers],
    slots: Slots,
    sensors: int,
    options: ReadingOptions,
) -> tuple[int, int]:
    """The first slot and how many there are, unless that is too many."""
    used = np.sort(pd.unique(np.concatenate(numbers)))
    count = int(used[-1] - used[0]) + 1
    gaps = np.diff(used)
    # One wrong year leaves a few times at one end, far from all the others.
    far = np.flatnonzero((gaps > 50) & (gaps * float(slots.step.seconds) > 180 * 86_400))
    strays = [n for n in far if min(n + 1, len(gaps) - n) <= max(1, len(used) // 100)]
    if strays:
        slot = used[0 if 2 * strays[0] < len(gaps) else -1]
        one, rows = next((s, n == slot) for s, n in zip(series, numbers, strict=True) if slot in n)
        raise InputError(
            f"{_where(one, int(rows.argmax()))} is far from all the other times. "
            "Is its year mistyped, or was the logger's clock not yet set?"
        )
    ends = _day(slots, used[0]), _day(slots, used[-1])
    span = f"{count:,} slots of {slots.step}, from {ends[0]} to {ends[1]}"
    is_sparse = count > 10_000 and count > 50 * len(used)
    # A longer step would only hide a long silence, by averaging the readings on either side away.
    if is_sparse and np.median(gaps) <= 2 and not options.step:
        before, after = (_day(slots, slot) for slot in used[gaps.argmax() :][:2])
        raise InputError(
            f"only {len(used):,} of {span}, have a row, and none from {before} to {after}. If the "
            "dates are right, recover periods that are far apart one by one"
        )
    check_slots(sensors, count, slots.step, f", from {ends[0]} to {ends[1]},")
    if is_sparse:
        usual = Step(f"{int(np.median(gaps)) * slots.step.seconds}s")
        advice = f"Rows are usually {usual} apart: give a longer --step"
        if np.median(gaps) <= 2:
            advice = "Recover periods that are far apart one by one"
        raise InputError(f"only {len(used):,} of {span}, have a row. {advice}")
    return int(used[0]), count


def _day(slots: Slots, slot: int) -> str:
    return str(slots.starts(int(slot), 1).astype("M8[us]").astype("M8[D]")[0])


def _where(one: Series, row: int) -> str:
    return f"{one.source}, line {one.lines[row]}: {one.times.clock[row].astype('datetime64[s]')}"


def _micro(clock: np.ndarray) -> Integers:
    return clock.astype("datetime64[us]").view(np.int64)


def _index(micro: Integers, zone: tzinfo | None) -> pd.DatetimeIndex:
    index = pd.DatetimeIndex(micro.astype("datetime64[us]"), name="time")
    return index if zone is None else index.tz_localize("UTC").tz_convert(zone)
