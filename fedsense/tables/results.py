"""What a recovery gives back, as pandas tables and as files."""

import csv
import gzip
import io
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv

from fedsense.arrays import Floats
from fedsense.errors import InputError
from fedsense.storage.files import replacing
from fedsense.storage.spreadsheet import to_cell
from fedsense.tables.filling import Filling
from fedsense.tables.lines import constants
from fedsense.tables.readings import Readings
from fedsense.tables.trial import HeldBack

_SUFFIXES = (".csv", ".csv.gz", ".xlsx", ".parquet")
_SHEET = (1_048_575, 16_384)  # the most rows and columns


@dataclass(frozen=True)
class Recovered:
    """Each table has a row for each slot and a column for each sensor.

    `values` is `readings` with the gaps filled. `estimate` has the suspect readings that are
    clearly wrong replaced too, and `low` and `high` are the ends of its 90% intervals.
    """

    readings: pd.DataFrame
    values: pd.DataFrame
    estimate: pd.DataFrame
    low: pd.DataFrame
    high: pd.DataFrame
    suspect: pd.DataFrame
    held_back: HeldBack | None
    notes: list[str]

    def details(self) -> pd.DataFrame:
        """A row for each gap and each suspect reading."""
        suspect = self.suspect.to_numpy()
        sensor, slot = np.nonzero((suspect | self.readings.isna().to_numpy()).T)
        columns = {
            "sensor": self.readings.columns[sensor],
            "status": np.where(suspect[slot, sensor], "suspect", "filled"),
        }
        parts = {"reading": self.readings, "value": self.estimate, "low": self.low}
        for name, part in {**parts, "high": self.high}.items():
            columns[name] = part.to_numpy()[slot, sensor]
        return pd.DataFrame(columns, self.readings.index[slot])


def tabulate(readings: Readings, filling: Filling, index: pd.Index, columns: pd.Index) -> Recovered:
    raw = readings.grid.values
    kept = np.isfinite(raw) & ~filling.suspects
    scale = precision(filling.estimate.value, raw, exact=readings.kind == "total")
    rounded = (np.round(part * scale) / scale + 0.0 for part in filling.estimate)
    value, low, high = (np.where(kept, raw, part) for part in rounded)
    if readings.kind == "angle":
        value, low, high = (part - 360 * (~kept & (value == 360)) for part in (value, low, high))
    # Where a constant sensor's readings stay, suspect or not, its gaps agree with them.
    still = constants(raw)[:, None] & (readings.kind == "level")
    filled = np.where(still, np.fmax.reduce(raw, axis=1, keepdims=True), value)
    parts = raw, np.where(np.isnan(raw), filled, raw), value, low, high, filling.suspects
    frames = [pd.DataFrame(part.T, index, columns, copy=False) for part in parts]
    notes = readings.notes + filling.notes
    return Recovered(*frames, held_back=filling.held_back, notes=notes)  # type: ignore[misc]


def side_by_side(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Several quantities' wide tables as one long one, with a column for each quantity."""
    first = next(iter(tables.values()))
    long = pd.DataFrame(index=first.index.repeat(len(first.columns)))
    long["sensor"] = np.tile(first.columns, len(first))
    return long.assign(**{name: table.to_numpy().ravel() for name, table in tables.items()})


def stacked(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Several quantities' long tables, one under another, with a column that names each."""
    return pd.concat(tables, names=["quantity"]).reset_index("quantity")


def check_output(path: Path) -> None:
    if not path.name.lower().endswith(_SUFFIXES):
        raise InputError(f"{path}: the name must end in one of {', '.join(_SUFFIXES)}")


def write(frame: pd.DataFrame, path: Path) -> None:
    """Write a table whose index is the time. `path` is replaced whole or not at all."""
    suffix = path.suffix.lower()
    with replacing(path) as scratch:
        if suffix == ".parquet":
            frame.to_parquet(scratch)
        elif suffix == ".xlsx":
            if any(np.greater_equal(frame.shape, _SHEET)):
                raise InputError(f"{path}: the table is too large for a sheet. Use CSV or Parquet")
            _as_text(frame).to_excel(scratch, index=False, engine="openpyxl")
        else:
            content = _as_csv(_as_text(frame))
            scratch.write_bytes(gzip.compress(content, 6) if suffix == ".gz" else content)


def _as_text(frame: pd.DataFrame) -> pd.DataFrame:
    """With the time as a column of text, and names that no spreadsheet takes for formulas."""
    for name in {"sensor", "quantity"} & set(frame.select_dtypes(exclude="number")):
        frame = frame.assign(**{name: frame[name].astype("category").map(to_cell).astype(str)})
    codes, distinct = pd.factorize(frame.index)
    times = pd.Series(distinct.astype(str)[codes], name="time")
    if "issued" in frame.select_dtypes(exclude="number"):  # a forecast's is its first time
        frame = frame.assign(issued=times[0])
    return pd.concat([times, frame.rename(columns=to_cell).reset_index(drop=True)], axis=1)


def _as_csv(frame: pd.DataFrame) -> bytes:
    """pyarrow writes numbers several times faster than pandas, but quotes all text or none."""
    header = io.StringIO()
    csv.writer(header, lineterminator="\n").writerow(frame.columns)
    columns = [pyarrow.array(column, from_pandas=True) for _, column in frame.items()]
    texts = frame.select_dtypes(exclude="number")
    quoted = any(column.str.contains('[",\r\n]').any() for _, column in texts.items())
    style = "needed" if quoted else "none"
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=style)
    body = io.BytesIO()
    pyarrow.csv.write_csv(pyarrow.table(columns, names=list(frame.columns)), body, options)
    return header.getvalue().encode() + body.getvalue()


def precision(values: Floats, raw: Floats, *, exact: bool) -> Floats:
    """(sensors, 1): a power of ten that keeps about a ten-thousandth of each sensor's spread.

    More digits would only be noise. But a constant keeps all those of its readings, and so does
    every sensor if `exact`, so that rounding can't lift a running total past its next reading.
    """
    spread = np.subtract(*np.quantile(np.nan_to_num(values), [0.9, 0.1], axis=1, keepdims=True))
    size = np.where(spread > 0, spread, np.nanmax(np.abs(raw)) or 1.0)
    scale = 10.0 ** np.clip(4 - np.floor(np.log10(size)), 0, 22)
    for row in np.flatnonzero(exact | (spread[:, 0] == 0)):
        known = raw[row, np.isfinite(raw[row])]
        while scale[row] < 1e15 and (np.round(known * scale[row]) / scale[row] != known).any():
            scale[row] *= 10
    return np.asarray(scale)
