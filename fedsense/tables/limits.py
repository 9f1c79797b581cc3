"""The largest readings that are taken, and refusing larger ones without reading them through."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from fedsense.errors import InputError
from fedsense.tables import times
from fedsense.tables.formats import skim
from fedsense.tables.layout import read_series
from fedsense.tables.options import ReadingOptions
from fedsense.tables.slotting import choose_slots
from fedsense.tables.table import Table
from fedsense.timeline.slots import Step

MOST_SENSORS = 10_000
MOST_SLOTS = 1_000_000
MOST_CELLS = 20_000_000
_SLOTS_PER_ROW = 1.2  # with more, rows that a sample misses could make the step longer


def check_sensors(sensors: int) -> None:
    if sensors > MOST_SENSORS:
        raise InputError(f"{sensors:,} sensors is over the limit of {MOST_SENSORS:,}")


def check_slots(sensors: int, slots: int, step: Step, ends: str = "") -> None:
    if slots > MOST_SLOTS or slots * sensors > MOST_CELLS:
        raise InputError(
            f"{sensors:,} sensors by {slots:,} slots of {step}{ends} is over the limit of "
            f"{MOST_SLOTS:,} slots or {MOST_CELLS:,} cells. Give a longer --step or less time"
        )


def refuse_if_too_large(path: Path, options: ReadingOptions) -> None:
    """Refuse a wide text file if a sample of its rows shows it to be past a limit."""
    extent = None
    with suppress(InputError):  # the whole file's error will name the right line
        sample = skim(path, rows=MOST_SLOTS, columns=MOST_SENSORS, cells=MOST_CELLS)
        extent = sample and _extent(*sample, options)
    if extent:
        check_sensors(extent[0])
        check_slots(*extent)


def _extent(sample: Table, rows: int, options: ReadingOptions) -> tuple[int, int, Step] | None:
    """The fewest sensors and slots that a wide file of so many `rows` can have, and its step."""
    if not len(sample.cells) or not (when := times.find_times(sample, options)):
        return None
    series = read_series(sample, when, options, [], others=False)
    sensors = {one.station.sensor for one in series if np.isfinite(one.values).any()}
    if not series or any(len(one.values) < len(sample.cells) for one in series):
        return None
    clock = series[0].times.clock.astype("datetime64[us]").view(np.int64)
    slots = choose_slots([clock], Step(options.step) if options.step else None, False)
    count = int(np.ptp(slots.of(clock))) + 1
    return (len(sensors), min(count, rows), slots.step) if count <= _SLOTS_PER_ROW * rows else None
