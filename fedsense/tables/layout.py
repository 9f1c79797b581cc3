"""Cutting a table into one series for each sensor and quantity.

A long table names the sensor in each row. A wide one has a column for each sensor. A table with
one column of readings and no names is one sensor's own.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedsense.arrays import Floats, Integers
from fedsense.errors import InputError
from fedsense.readings.cells import Content
from fedsense.readings.stations import Station
from fedsense.storage.spreadsheet import from_cell
from fedsense.tables import gaps, names, numbers, times
from fedsense.tables.across import unfold
from fedsense.tables.columns import Roles, one_each
from fedsense.tables.dates import Written
from fedsense.tables.measures import named_kind
from fedsense.tables.options import ReadingOptions
from fedsense.tables.quantities import QuantityCells, find_parts
from fedsense.tables.stations import located
from fedsense.tables.table import Cells, Table
from fedsense.tables.undated import dated_rows
from fedsense.tables.zones import Stated, stated_zone


@dataclass(frozen=True)
class Series:
    """One sensor's rows of one table. `anonymous` ones are named after their column for now."""

    station: Station
    times: Written
    values: Floats
    lines: Integers
    source: str
    column: str
    anonymous: bool
    stated: Stated
    quantity: str
    wanted: bool


def read_series(
    table: Table,
    when: times.TimeColumns,
    options: ReadingOptions,
    notes: list[str],
    *,
    others: bool,
) -> list[Series]:
    """The series of the wanted quantities and, if asked for, of any `others` that can be read."""
    table, when = unfold(table, when, options)
    written = times.read_times(table, when, options)
    dated = dated_rows(table, when, written, options, notes)
    table, written = table.rows(dated), written.part(dated)
    gaps.check_stated(table, options)
    parts = find_parts(table, when, written, options, others=others)
    stated, series = stated_zone(table, when.chosen), []
    for part in parts:
        with suppress(*() if part.wanted else (InputError,)):
            series += list(_series(part, stated, options, notes if part.wanted else []))
    used = {*when.chosen, table.column(names.UNIT)}
    for part in filter(lambda part: part.wanted, parts):
        used |= {*part.columns, *part.roles[:4], part.label}
    if left := [name for n, name in enumerate(table.header) if name and n not in used]:
        notes.append(f"left out {names.listed(list(dict.fromkeys(left)))}")
    return series


def _series(
    part: QuantityCells, stated: Stated, options: ReadingOptions, notes: list[str]
) -> Iterator[Series]:
    table, roles = part.table, part.roles
    is_sited = len(part.columns) == 1 or one_each(table, part.columns)
    for column, values in zip(part.columns, _readings(part, options, notes).T, strict=True):
        site = table.above(names.SENSOR, column) if is_sited else ""
        for sensor, rows in _sensors(table, roles, site or table.header[column]):
            yield Series(
                _station(table, roles, sensor, rows, column),
                part.times.part(rows),
                values[rows],
                table.lines[rows],
                table.source,
                table.header[column],
                roles.sensor is None and not site and len(part.columns) == 1,
                stated,
                part.name,
                part.wanted,
            )


def _readings(part: QuantityCells, options: ReadingOptions, notes: list[str]) -> Floats:
    """(rows, columns), with NaN where a cell, or a flag beside it, says that there is none."""
    table, titles = part.table, [[part.name], [part.table.header[n] for n in part.columns]]
    kind = (options.kind if part.wanted else None) or named_kind(titles)
    values, contents = numbers.strict(table, part.columns, options, kind)
    for content in (Content.WORD, Content.FLAGGED, Content.CODE):
        at, places = np.nonzero(contents == content)
        if (cells := table.cells[at, np.array(part.columns)[places]]).size:
            written = names.listed(list(pd.unique(cells)))
            notes.append(
                f"{table.source}: {names.counted(len(cells), 'cell')} read as gaps: {written}"
            )
    for flags, columns in gaps.flag_columns(table, part.columns, options).items():
        heading, cells = table.header[flags], table.cells[:, flags]
        is_read = np.isfinite(values[:, columns]).any(axis=1)
        invalid = gaps.invalid_rows(table, flags, options) & is_read
        values[np.flatnonzero(invalid)[:, None], columns] = np.nan
        if invalid.any():
            written = names.listed(list(pd.unique(cells[invalid])))
            rows, where = names.counted(invalid.sum(), "row"), f"where {heading!r} is {written}"
            notes.append(f"{table.source}: {rows} read as gaps, {where}")
        if len(kept := list(pd.unique(cells[is_read & ~invalid]))) > 1:
            notes.append(
                f"readings were kept where {heading!r} is {names.listed(sorted(kept))}. "
                f"If one of those means invalid, give --missing '{heading}=FLAG'"
            )
    return values


def _sensors(table: Table, roles: Roles, otherwise: str) -> list[tuple[str, Integers | slice]]:
    if roles.sensor is None:
        return [(otherwise, slice(None))]
    ids: Cells = table.cells[:, roles.sensor]
    if (ids == "").any():
        raise table.fault(
            int(np.argmax(ids == "")), roles.sensor, "is empty, and each row needs its sensor's id"
        )
    if roles.monitor is not None:
        monitors = table.cells[:, roles.monitor]
        shared = pd.Series(monitors).groupby(ids).transform("nunique").to_numpy() > 1
        ids = np.where(shared, ids + "-" + monitors, ids)
    codes, sensors = pd.factorize(ids)
    if all(re.fullmatch(r"\d+\.0", sensor) for sensor in sensors):
        sensors = [sensor.removesuffix(".0") for sensor in sensors]
    rows = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return list(zip(map(from_cell, sensors), rows, strict=True))


def _station(table: Table, roles: Roles, name: str, rows: Integers | slice, column: int) -> Station:
    """A sensor that has moved is where its last row with a position says."""
    if roles.latitude is None or roles.longitude is None:
        position = table.above(names.LATITUDE, column), table.above(names.LONGITUDE, column)
        return located(name, *position, f"{table.source}, above the header")
    north, east = table.cells[rows, roles.latitude], table.cells[rows, roles.longitude]
    last = next((n for n in reversed(range(len(north))) if re.search(r"\d", north[n])), 0)
    return located(name, north[last], east[last], f"{table.source}, line {table.lines[rows][last]}")
