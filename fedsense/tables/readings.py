"""From all of a user's tables to a matrix of readings for each quantity."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from fedsense.errors import InputError
from fedsense.readings.signals import Kind
from fedsense.readings.stations import Station
from fedsense.tables import measures, names, times
from fedsense.tables.columns import several_quantities
from fedsense.tables.formats import SUFFIXES
from fedsense.tables.gaps import codes_in
from fedsense.tables.grid import Grid, Timeline
from fedsense.tables.layout import Series, read_series
from fedsense.tables.limits import check_sensors
from fedsense.tables.options import ALL, ReadingOptions, each
from fedsense.tables.quantities import Absent
from fedsense.tables.stations import has_positions, place_sensors, stations_in
from fedsense.tables.table import Table

_DATE_IN_NAME = re.compile(r"(?<![^ _.-])(19|20)\d\d([-_.]\d\d([-_.]\d\d)?|[01]\d[0-3]\d)(?!\d)")


class Readings(NamedTuple):
    """One quantity. `grid` has a row for each station. `notes` tell what was done to the tables."""

    stations: list[Station]
    grid: Grid
    columns: list[str]  # those that were read, if they aren't named after sensors
    nonnegative: bool
    notes: list[str]
    kind: Kind = "level"
    name: str = ""
    wanted: bool = True  # or else it is only drawn on


def files_in(paths: Iterable[Path]) -> list[Path]:
    """The files named, and the tables in each folder named."""
    files: list[Path] = []
    for path in paths:
        inside = sorted(path.glob("[!.~]*")) if path.is_dir() else None
        found = [path] if inside is None else [f for f in inside if f.suffix.lower() in SUFFIXES]
        if not found:
            raise InputError(f"{path} holds no CSV, xlsx, Parquet or NetCDF file")
        files += found
    return list(dict.fromkeys(files))


def gather(tables: Iterable[Table], listed: Sequence[Station], options: ReadingOptions) -> Readings:
    """The one quantity that the tables hold, or that `options` choose."""
    found = gather_all(tables, listed, options, others=False)
    if len(found) > 1:
        among = names.listed([readings.name for readings in found])
        raise InputError(f"this takes one quantity at a time. Choose among {among} with --value")
    return found[0]


def gather_all(
    tables: Iterable[Table],
    listed: Sequence[Station],
    options: ReadingOptions,
    *,
    others: bool = True,
) -> list[Readings]:
    """The wanted quantities, and then any `others`, all of the same stations and slots.

    A table of positions without times counts as the list of stations, unless one is given.
    """
    notes: list[str] = []
    series, listed = _read(tables, listed, options, notes, others)
    by_name: dict[tuple[str, bool], list[Series]] = {}
    single = len(each(options.value)) <= 1 and ALL not in each(options.value)
    for one in sorted(_named(series, options), key=lambda one: not one.wanted):
        name = "" if single and one.wanted else names.plain(one.quantity)
        by_name.setdefault((name, one.wanted), []).append(one)
    wanted = [one for group in by_name.values() for one in group if one.wanted]
    found: dict[str, Station] = {}
    for one in wanted:
        if one.station.sensor not in found or one.station.latitude is not None:
            found[one.station.sensor] = one.station
    stations = place_sensors(list(found.values()), listed)
    check_sensors(len(stations))
    timeline = Timeline(wanted, len(stations), options, notes)
    gathered = []
    for group in by_name.values():
        if group := [one for one in group if one.station.sensor in found]:
            with suppress(*() if group[0].wanted else (InputError,)):
                gathered.append(_quantity(group, stations, timeline, options, notes))
    if ALL in each(options.value) and any(np.isfinite(r.grid.values).any() for r in gathered):
        if empty := [r.name for r in gathered if np.isnan(r.grid.values).all()]:
            notes.append(f"left out {names.listed(empty)}, for having no readings")
        gathered = [readings for readings in gathered if readings.name not in empty]
    notes[:] = dict.fromkeys(notes)
    return gathered


def _read(
    tables: Iterable[Table],
    listed: Sequence[Station],
    options: ReadingOptions,
    notes: list[str],
    others: bool,
) -> tuple[list[Series], Sequence[Station]]:
    by_table: list[list[Series]] = []
    timeless: list[Table] = []
    absent: list[Absent] = []
    for table in tables:
        if not len(table.cells):
            times.refuse_transposed(table)
            notes.append(f"{table.source} has a header and no rows")
        elif _is_of_stations(table, options) or not (when := times.find_times(table, options)):
            timeless.append(table)
        else:
            try:
                by_table.append(read_series(table, when, options, notes, others=others))
            except Absent as error:
                by_table.append(_of_another_name(table, when, options, error, notes, absent))
    series = [one for table in by_table for one in table]
    if absent and not any(one.wanted for one in series):
        raise absent[0]
    for table in timeless:
        if by_table and has_positions(table):
            listed = listed or stations_in(table)
        elif by_table and ".xlsx/" in table.source.lower():
            notes.append(f"{table.source} was left out, for having no column of times")
        else:
            times.refuse_transposed(table)
            raise times.no_times(table, options)
    if not by_table:
        raise InputError(f"there are no readings: {'; '.join(notes)}")
    lacking = {*each(options.value)} - {ALL, *(one.quantity for one in series)}
    if lacking and len(each(options.value)) > 1:
        raise InputError(f"--value {min(lacking)!r} is none of the columns or quantities")
    if options.value is None:
        _refuse_mixture(by_table)
    return [one for one in series if one.wanted or others], listed


def _is_of_stations(table: Table, options: ReadingOptions) -> bool:
    """A list of stations has not the column that --time names."""
    return has_positions(table) and not all(map(table.named, each(options.time)))


def _of_another_name(
    table: Table,
    when: times.TimeColumns,
    options: ReadingOptions,
    error: Absent,
    notes: list[str],
    absent: list[Absent],
) -> list[Series]:
    """With a file for each quantity, a file may lack those asked for, or have one as its name."""
    asked = {names.plain(value): value for value in each(options.value)}
    try:
        found = read_series(table, when, replace(options, value=ALL), [], others=False)
    except InputError:
        raise error from None
    series = []
    for one in found:
        spellings = one.quantity, names.measured(one.quantity) or ""
        value = next(filter(None, (asked.get(names.plain(name)) for name in spellings)), None)
        series.append(replace(one, quantity=value or one.quantity, wanted=value is not None))
    if not any(one.wanted for one in series):
        absent.append(error)
        notes.append(f"{table.source} has no {names.listed(list(asked.values()))}")
    return series


def _quantity(
    series: list[Series],
    stations: list[Station],
    timeline: Timeline,
    options: ReadingOptions,
    notes: list[str],
) -> Readings:
    name, wanted = series[0].quantity, series[0].wanted
    own_notes = notes if wanted else []
    series = _without_codes(series, own_notes)
    sensors = [station.sensor for station in stations]
    titles = [
        [name],
        list({one.column: None for one in series}),
        list({one.station.sensor: None for one in series}),
        list({names.without_suffix(one.source): None for one in series}),
    ]
    kind = options.kind if wanted else None
    if kind is None:
        ordered = (one.values[np.argsort(one.times.clock, kind="stable")] for one in series)
        kind = measures.find_kind([own[np.isfinite(own)] for own in ordered], titles, own_notes)
    grid = timeline.grid(series, sensors, kind, own_notes)
    columns = sorted({*titles[1]} - {*sensors}, key=titles[1].index)
    columns = [name] if name and columns == ["value"] else columns
    nonnegative = measures.is_nonnegative(grid.values, titles)
    return Readings(stations, grid, columns, nonnegative, notes, kind, name, wanted)


def _refuse_mixture(by_table: list[list[Series]]) -> None:
    """Refuse to average tables that are of different quantities, or of different sensors."""
    tables = [[one for one in table if one.wanted] for table in by_table]
    titles = [
        one.quantity or (one.column if len({s.column for s in table}) == 1 else one.source)
        for table in tables
        for one in table[:1]
    ]
    titles = list(dict.fromkeys(map(names.without_suffix, titles)))
    if len(names.quantities(titles)) > 1:
        raise several_quantities("the files hold several quantities", titles)
    # Wide tables with the same columns and times, but other numbers, are each one sensor's.
    wide = [t for t in tables if len(t) > 1 and t[0].column == t[0].station.sensor]
    first_with: dict[str, Series] = {}
    for table in wide:
        one, other = table[0], first_with.setdefault(table[0].column, table[0])
        _, here, there = np.intersect1d(one.times.clock, other.times.clock, return_indices=True)
        if np.sum(np.abs(one.values[here] - other.values[there]) > 0) > len(one.values) / 4:
            raise InputError(
                f"{other.source} and {one.source} give different readings for the same times in "
                f"{names.listed([s.column for s in table])}. If each file is a sensor, choose a "
                "column with --value. If each is a quantity, recover them one by one"
            )


def _named(series: list[Series], options: ReadingOptions) -> list[Series]:
    """Name each sensor that has a table to itself after its file, or else its folder or column."""
    own = [one for one in series if one.anonymous]
    paths = {one.source: Path(one.source) for one in own}
    columns = {one.source: one.column for one in reversed(own)}
    by_file = {source: _sensor_in(path.name) for source, path in paths.items()}
    by_folder = {source: path.absolute().parent.name for source, path in paths.items()}
    choices = [by_file, by_folder, columns]
    if len(paths) == 1 and not (options.value and next(iter(paths.values())).suffix):
        choices = [columns]  # a wide table of one sensor
    name_of = max(choices, key=lambda ids: len(set(ids.values()) - {""}))
    return [
        replace(one, station=msgspec.structs.replace(one.station, sensor=name))
        if one.anonymous and (name := name_of[one.source] or columns[one.source])
        else one
        for one in series
    ]


def _sensor_in(file_name: str) -> str:
    """`159965 2023-06-16 2023-07-26 10-Minute Average.csv` is sensor 159965."""
    stem = names.without_suffix(file_name)
    date = _DATE_IN_NAME.search(stem)
    name = stem[: date.start()] if date and date.start() else _DATE_IN_NAME.sub("", stem)
    return name.strip(" _.-")


def _without_codes(series: list[Series], notes: list[str]) -> list[Series]:
    values = np.concatenate([one.values for one in series])
    if not (codes := codes_in(values)):
        return series
    written, count = ", ".join(f"{code:g}" for code in codes), np.isin(values, codes).sum()
    of = f" of {series[0].quantity!r}" if series[0].quantity else ""
    notes.append(f"the code {written}, in {names.counted(count, 'cell')}{of}, was read as gaps")
    return [
        replace(one, values=np.where(np.isin(one.values, codes), np.nan, one.values))
        for one in series
    ]
