"""Cutting a table into its quantities, which may be columns or may be named in each row."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from fedsense.errors import InputError
from fedsense.readings import units
from fedsense.tables import columns, names, repeats
from fedsense.tables.columns import Roles
from fedsense.tables.dates import Written
from fedsense.tables.options import ALL, ReadingOptions, each
from fedsense.tables.table import Cells, Table
from fedsense.tables.times import TimeColumns

MOST_QUANTITIES = 40


class QuantityCells(NamedTuple):
    """The rows and columns of one quantity. Its `name` is empty if it needs none to tell it apart.

    A quantity that isn't `wanted` is read only for what it says about those that are.
    """

    name: str
    table: Table
    times: Written
    roles: Roles
    columns: list[int]
    wanted: bool
    label: int | None = None  # the column that names the quantity in each row


def find_parts(
    table: Table, when: TimeColumns, written: Written, options: ReadingOptions, *, others: bool
) -> list[QuantityCells]:
    """The wanted quantities that the table has and, if asked for, the `others`."""
    values = [value for value in each(options.value) if value != ALL or table.named(value)]
    everything = len(values) < len(each(options.value))
    label, labels = _labels(table, when, values)
    if labels is None:
        parts = list(_by_column(table, when, written, options, values, everything, others))
    else:
        parts = list(_by_row(table, when, written, options, label, labels, everything, others))
    if len(parts) > MOST_QUANTITIES and everything:
        raise InputError(
            f"{table.source} has {len(parts):,} quantities, and the most is {MOST_QUANTITIES}. "
            "If its columns are sensors, give --columns sensors"
        )
    return sorted(parts, key=lambda part: not part.wanted)[:MOST_QUANTITIES]


def _labels(table: Table, when: TimeColumns, values: list[str]) -> tuple[int | None, Cells | None]:
    """The column that names each row's quantity, and those names."""
    wanted = {names.plain(value) for value in values if not table.named(value)}
    known = table.column(names.QUANTITY)
    for column in [n for n in (known, *range(len(table.header))) if wanted and n is not None]:
        is_of_names = column not in when.every and (column == known or _has_letters(table, column))
        if is_of_names and wanted & set(map(names.plain, table.distinct(column))):
            return column, table.cells[:, column]
    if known is not None and _has_letters(table, known):
        return known, table.cells[:, known]
    # Home Assistant names the quantity in the sensor's id: sensor.kitchen_temperature.
    if (sensor := table.column(names.SENSOR)) is not None:
        codes, ids = pd.factorize(table.cells[:, sensor])
        measured = [names.measured(one) if re.search(r"[._/]", one) else None for one in ids]
        if len(set(measured) - {None}) > 1:
            named = [quantity or one for quantity, one in zip(measured, ids, strict=True)]
            return sensor, np.array(named, object)[codes]
    return None, None


def _by_row(
    table: Table,
    when: TimeColumns,
    written: Written,
    options: ReadingOptions,
    label: int | None,
    labels: Cells,
    everything: bool,
    others: bool,
) -> Iterator[QuantityCells]:
    codes, found = pd.factorize(labels)
    values = each(options.value)
    column = next((value for value in values if table.named(value)), None)
    asked = [value for value in values if value not in (column, ALL)]
    if not asked and not everything and len(set(map(names.plain, found)) - {""}) > 1:
        what = f"{table.source} holds several quantities in {table.header[label or 0]!r}"
        raise columns.several_quantities(what, list(filter(None, found)))
    matches = {name: _matching(name, asked, list(found)) for name in found}
    if asked and not any(matches.values()):
        roles = columns.find_roles(table, when, written, options)
        if len(found) > 1 or not columns.named_columns(table, roles, asked[0]):
            raise Absent(
                f"{table.source}: --value {asked[0]!r} is none of the columns, nor of the "
                f"quantities: {names.listed(list(found))}"
            )
        column, asked = asked[0], []
    for plain in dict.fromkeys(map(names.plain, found)):
        spellings = [n for n, name in enumerate(found) if names.plain(name) == plain]
        name = found[spellings[0]]
        wanted = bool(matches[name]) or not asked
        if not wanted and not (others and len(found) <= MOST_QUANTITIES):
            continue
        rows = np.isin(codes, spellings)
        if not plain and len(found) > 1:
            raise table.fault(
                int(rows.argmax()), label or 0, "is empty, and each row needs its quantity"
            )
        own, times = table.rows(rows), written.part(rows)
        with suppress(*() if wanted else (InputError,)):
            roles = columns.find_roles(own, when, times, options)
            roles = roles._replace(rest=[n for n in roles.rest if n != label])
            repeats.refuse_unexplained(own, when, times, roles, options)
            _refuse_mixed_units(own)
            if column is None:
                chosen = columns.usual_columns(own, roles, options)
            else:
                chosen = columns.chosen_columns(own, roles, column, options)
            yield QuantityCells(matches[name] or name, own, times, roles, chosen, wanted, label)


def _matching(name: str, asked: list[str], found: list[str]) -> str | None:
    """The value that asks for this quantity: by its own name, or else by the catalogue's."""
    spellings = {names.plain(name)}
    if (key := names.measured(name)) and [*map(names.measured, found)].count(key) == 1:
        spellings.add(names.plain(key))
    return next((value for value in asked if names.plain(value) in spellings), None)


def _by_column(
    table: Table,
    when: TimeColumns,
    written: Written,
    options: ReadingOptions,
    values: list[str],
    everything: bool,
    others: bool,
) -> Iterator[QuantityCells]:
    roles = columns.find_roles(table, when, written, options)
    chosen: dict[str, list[int]] = {}
    for value in values:
        if not (found := columns.named_columns(table, roles, value)):
            raise Absent(
                f"{table.source}: --value {value!r} is none of the columns: "
                f"{names.listed(table.header)}"
            )
        if set(found) <= when.every:
            raise InputError(f"{table.source}: --value {value!r} is a column of times")
        chosen[value] = columns.chosen_columns(table, roles, value, options)
    repeats.refuse_unexplained(table, when, written, roles, options)
    _refuse_mixed_units(table)
    if not values and not everything:
        chosen[""] = columns.usual_columns(table, roles, options)
    for name, own in chosen.items():
        yield QuantityCells(name, table, written, roles, own, wanted=True)
    if not everything and not (others and len(roles.rest) <= MOST_QUANTITIES):
        return
    taken = {column for own in chosen.values() for column in own}
    rest = roles._replace(rest=[n for n in roles.rest if n not in taken])
    left = columns.numeric_columns(table, rest, options)
    if everything and not chosen and columns.is_wide(table, roles, left, options) and len(left) > 1:
        own = columns.usual_columns(table, roles, options)
        yield QuantityCells(
            names.without_suffix(table.source), table, written, roles, own, wanted=True
        )
        return
    by_name: dict[str, list[int]] = {}
    for column in [n for n in left if _is_measured(table, roles, n)]:
        by_name.setdefault(table.header[column], []).append(column)
    if everything and not chosen and not by_name:
        by_name[""] = columns.usual_columns(table, roles, options)
    for name, own in by_name.items():
        if everything and len(own) > 1 and not columns.one_each(table, own):
            raise InputError(f"{table.source} has two columns named {name!r}. Give each its own")
        yield QuantityCells(name, table, written, roles, own, wanted=everything)


class Absent(InputError):
    """A table has not the quantity that was asked for, though another table may."""


def _is_measured(table: Table, roles: Roles, column: int) -> bool:
    """A county's code or a station's height is a number too, but stays the same at a sensor."""
    cells = pd.Series(table.cells[:, column])
    filled = cells[cells != ""]
    if names.measured(table.header[column]) or roles.sensor is None:
        return len(filled) > 0
    return bool((filled.groupby(table.cells[filled.index, roles.sensor]).nunique() > 1).any())


def _has_letters(table: Table, column: int) -> bool:
    return any(map(str.isalpha, "".join(table.sample(column))))


def _refuse_mixed_units(table: Table) -> None:
    if (column := table.column(names.UNIT)) is not None:
        written = table.distinct(column)
        if len({units.symbol(unit) or names.plain(unit) for unit in written}) > 1:
            raise InputError(
                f"{table.source} mixes units in {table.header[column]!r}: {names.listed(written)}. "
                "Convert the readings to one unit, or recover those of each unit apart"
            )
