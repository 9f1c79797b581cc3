"""A report as flat tables, and those as text, CSV or a workbook."""

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from msgspec.structs import astuple

from aggregator.reports.report import Count, Day, Mean, Percentile, SensorReport, SignalReport
from fedsense.errors import InputError
from fedsense.storage.spreadsheet import to_cell

_PARTS = {"counts": Count, "percentiles": Percentile, "months": Mean, "days": Day}
NAMES = "sensors", *_PARTS
_MOST_ROWS = 1_048_575  # on a sheet, below its heading


class ReportTable(NamedTuple):
    columns: tuple[str, ...]
    rows: list[tuple[Any, ...]]


def table(report: SignalReport, name: str) -> ReportTable:
    if name == "sensors":
        own = slice(-len(_PARTS))
        return ReportTable(
            SensorReport.__struct_fields__[own], [astuple(s)[own] for s in report.sensors]
        )
    rows = [(s.sensor, *astuple(row)) for s in report.sensors for row in getattr(s, name)]
    return ReportTable(("sensor", *_PARTS[name].__struct_fields__), rows)


def facts(report: SignalReport) -> dict[str, str]:
    return {
        "Signal": report.signal,
        "Unit": report.unit or "none",
        "From": report.start,
        "To": report.stop,
        "Time zone": report.timezone,
        "Limits": "; ".join(limit.name for limit in report.limits) or "none",
    }


def is_used(column: str, cells: Iterable[Any]) -> bool:
    """An empty column is left out, unless its dashes say that the 75% rule wasn't met."""
    return column.endswith(("mean", "measured", "filled")) or any(c is not None for c in cells)


def shown(column: str, value: Any) -> str:
    """A cell as a person would read it."""
    if value is None:
        return "all" if column == "year" else "-"
    if column == "capture":
        return f"{int(value * 1000 + 1e-6) / 10:g}%"  # rounded down, so that 74.96% isn't 75%
    if isinstance(value, float) and column not in ("latitude", "longitude", "percentile"):
        return f"{value:.1f}" if abs(value) >= 10 else f"{value:.3g}"
    return f"{value:g}" if column == "percentile" else str(value)


def as_text(report: SignalReport, name: str) -> Iterator[str]:
    yield from (f"{fact}: {value}" for fact, value in facts(report).items())
    # The sensors' table has only the first limit's counts.
    for each in (name, "counts") if name == "sensors" and report.limits[1:] else (name,):
        yield ""
        yield from _aligned(*table(report, each))


def _aligned(columns: tuple[str, ...], rows: list[tuple[Any, ...]]) -> Iterator[str]:
    lines = [columns, *(tuple(map(shown, columns, row)) for row in rows)]
    kept = [
        [line[n] for line in lines]
        for n, column in enumerate(columns)
        if column not in ("latitude", "longitude") and is_used(column, (row[n] for row in rows))
    ]
    widths = [max(map(len, cells)) for cells in kept]
    for first, *others in zip(*kept, strict=True):
        yield "  ".join([first.ljust(widths[0]), *map(str.rjust, others, widths[1:])])


def write_csv(report: SignalReport, name: str, file: TextIO) -> None:
    columns, rows = table(report, name)
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow([*columns, "signal", "unit"])
    for row in rows:
        cells = *row, report.signal, report.unit
        writer.writerow(to_cell(cell) if isinstance(cell, str) else cell for cell in cells)


def write_workbook(report: SignalReport, path: Path) -> None:
    from openpyxl import Workbook  # slow to import
    from openpyxl.cell import WriteOnlyCell

    sheets = {name: table(report, name) for name in NAMES}
    if max(len(sheet.rows) for sheet in sheets.values()) > _MOST_ROWS:
        raise InputError("a sheet can't hold so many rows. Choose fewer sensors or days, or CSV")
    sheets["about"] = ReportTable(("fact", "value"), list(facts(report).items()))
    book = Workbook(write_only=True)

    def text(value: str) -> Any:
        cell = WriteOnlyCell(sheet, value)
        cell.data_type = "s"  # never a formula
        return cell

    for name, (columns, rows) in sheets.items():
        sheet = book.create_sheet(name)
        sheet.freeze_panes = "B2"
        for letter, column in zip("ABCDEFGHIJKLMNOP", columns, strict=False):
            sheet.column_dimensions[letter].width = 26 if column in ("limit", "value") else 18
        sheet.append(columns)
        for row in rows:
            sheet.append([text(cell) if isinstance(cell, str) else cell for cell in row])
    book.save(path)
