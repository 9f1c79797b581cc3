"""Opening text, xlsx, Parquet and NetCDF files as tables."""

import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from fedsense.errors import InputError
from fedsense.tables.spaced import is_spaced, with_tabs
from fedsense.tables.table import Cells, Table, from_frame, from_grid

_TEXT = (".csv", ".tsv", ".txt", ".dat", ".gz")
SUFFIXES = (*_TEXT, ".xlsx", ".parquet", ".nc", ".nc4")
MOST_BYTES = 500_000_000
MOST_CELLS = 50_000_000
_WIDE = 1_000  # columns
_QUICKLY_READ = 1_000_000  # bytes
_RUNS, _RUN = 4, 10  # of lines in a sample: enough to show the header, the step and the last time


def read_tables(path: Path) -> list[Table]:
    """The file's table, or a workbook's table on each sheet that isn't blank."""
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".zip", ".json", ".jsonl", ".pdf", ".xml"):
        advice = "Unpack it" if suffix == ".zip" else "Use CSV, xlsx, Parquet or NetCDF"
        raise InputError(f"{path}: {suffix} files can't be read. {advice}")
    with _naming(path):
        if suffix in (".nc", ".nc4"):
            from fedsense.tables.netcdf import read_netcdf  # slow to import

            return [read_netcdf(path, MOST_CELLS)]
        if suffix == ".parquet":
            return [_parquet(path)]
        return _workbook(path) if suffix == ".xlsx" else [_csv(path, _text(path))]


def skim(path: Path, *, rows: int, columns: int, cells: int) -> tuple[Table, int] | None:
    """If a text file is larger than any of these: some runs of its rows, and how many it has."""
    with _naming(path):
        if path.suffix.lower() not in _TEXT or path.stat().st_size < _QUICKLY_READ:
            return None
        text = _text(path)
        lines = text.rstrip().split("\n")
        width = 1 + lines[len(lines) // 2].count(_separator(text))
        if len(lines) <= rows and width <= columns and len(lines) * width <= cells:
            return None
        starts = {n * max(len(lines) - _RUN, 0) // (_RUNS - 1) for n in range(_RUNS)}
        chosen = sorted({at for start in starts for at in range(len(lines))[start : start + _RUN]})
        return _csv(path, "\n".join(lines[at] for at in chosen)), len(lines)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or xlsx") from error
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _text(path: Path) -> str:
    _limit(path, path.stat().st_size, MOST_BYTES, "bytes")
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig") as file:
        text = file.read(MOST_BYTES + 1)
    _limit(path, len(text), MOST_BYTES, "bytes")
    return text


def _csv(path: Path, text: str) -> Table:
    if not text.strip():
        raise InputError(f"{path} is empty")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{path}, line {line} has a NUL byte: it is damaged, or not UTF-8 text")
    if other := re.match(r'\s*(<[!?]|<html|\[?\s*\{\s*")', text):
        kind = "a web page or XML" if other[1][0] == "<" else "JSON"
        raise InputError(f"{path} holds {kind}, and not a table. Export it as CSV")
    grid = _grid(path, text)
    # A spreadsheet that opened the file as one column saves each line as one cell.
    if not (grid[:, 1:] != "").any() and all(re.search("[,;\t]", cell) for cell in grid[:2, 0]):
        grid = _grid(path, "\n".join(grid[:, 0]))
    return from_grid(str(path), grid)


def _grid(path: Path, text: str) -> Cells:
    text, separator = (
        (with_tabs(str(path), text), "\t") if is_spaced(text) else (text, _separator(text))
    )
    lines = text.split("\n")
    width = 1 + max(line.count(separator) for line in lines)
    _limit(path, width * len(lines), MOST_CELLS, "cells")
    del lines
    try:
        grid = pd.read_csv(
            # pandas takes the table's width from its first line, which may be a title.
            io.StringIO(separator * (width - 1) + '""\n' + text),
            sep=separator,
            header=None,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=width < _WIDE,  # in chunks, each of which has a cost for every column
        )
    except pd.errors.ParserError as error:
        if opened := re.search(r"inside string starting at row (\d+)", str(error)):
            raise InputError(f"{path}, line {opened[1]}: a quote is never closed") from error
        raise
    cells: Cells = grid.to_numpy()[1:]
    return cells


def _separator(text: str) -> str:
    if stated := re.match(r'"?sep=(.)"?\n', text):
        return stated[1]
    # The sniffer is slow, so it gets the start of each line, cut where no quote is open.
    starts = (re.match(r'("[^"]*"|[^"]){0,150}', line) for line in text[:500_000].split("\n")[:60])
    lines = [start[0] for start in starts if start and start[0].strip()]
    uses = {mark: sum(mark in line for line in lines) for mark in ";\t|,"}
    present = [mark for mark, count in uses.items() if 3 * count > max(uses.values())]
    if len(present) <= 1:
        return present[0] if present else ","
    import clevercsv

    dialect = clevercsv.Sniffer().sniff("\n".join(lines), delimiters=present)
    return str((dialect and dialect.delimiter) or present[0])


def _workbook(path: Path) -> list[Table]:
    if path.is_file() and not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not an xlsx workbook: it is empty, damaged or of another kind")
    with zipfile.ZipFile(path) as archive:
        _limit(path, sum(part.file_size for part in archive.infolist()), MOST_BYTES, "bytes")
    sheets = pd.read_excel(
        path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl"
    )
    sheets = {name: sheet for name, sheet in sheets.items() if sheet.size}
    if not sheets:
        raise InputError(f"{path} is empty")
    return [
        from_grid(str(path) if len(sheets) == 1 else f"{path}/{name}", sheet.to_numpy(), typed=True)
        for name, sheet in sheets.items()
    ]


def _parquet(path: Path) -> Table:
    import pyarrow.parquet

    shape = pyarrow.parquet.read_metadata(path)
    _limit(path, shape.num_rows * shape.num_columns, MOST_CELLS, "cells")
    return from_frame(str(path), pd.read_parquet(path))


def _limit(path: Path, size: int, most: int, what: str) -> None:
    if size > most:
        raise InputError(f"{path} has over {most:,} {what}, the most for one file. Split it")
