"""The arguments that say which files to read, and how. Several commands share them."""

import logging
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from fedsense import cores
from fedsense.errors import InputError
from fedsense.readings.signals import KINDS
from fedsense.tables import read_stations
from fedsense.tables.formats import read_tables
from fedsense.tables.limits import refuse_if_too_large
from fedsense.tables.options import ALL, COLUMNS, DATE_ORDERS, ReadingOptions
from fedsense.tables.readings import Readings, files_in, gather_all


def add_reading_arguments(parser: ArgumentParser, *, required: bool = True) -> None:
    add, count = parser.add_argument, "+" if required else "*"
    add("readings", nargs=count, type=Path, help="CSV, xlsx, Parquet or NetCDF files, or folders")
    add("--stations", type=Path, metavar="FILE", help="each sensor's id, latitude and longitude")

    add = parser.add_argument_group("how to read, where the files leave it open").add_argument
    add("--value", metavar="NAME", action="append", help="a column or quantity, or `all`")
    add("--sensor", metavar="COLUMN", help="the column that names each row's sensor")
    add("--columns", choices=COLUMNS, help="what the columns of numbers are")
    add("--kind", choices=KINDS, help="how readings combine, if the name and data mislead")
    add("--step", help="the slot to average onto, such as 5min, 1h, 1d or 1mo")
    add("--time", metavar="COLUMN", action="append", help="the column of times, or each part's")
    add("--time-format", metavar="FORMAT", help="their spelling, such as '%%d/%%m/%%Y %%H.%%M'")
    add("--timezone", metavar="ZONE", help="of times without an offset, such as Europe/Paris")
    add("--date-order", choices=DATE_ORDERS, help="whether the day, month or year comes first")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add(
        "--missing",
        metavar="TEXT",
        action="append",
        help="a code or word that means no reading, or COLUMN=FLAG for a flag that does",
    )


def read(args: Namespace, *, others: bool = False) -> list[Readings]:
    """The quantities that were asked for, and then any `others` that the files hold."""
    cores.log.setLevel(logging.INFO)  # a large file's progress
    options = ReadingOptions(
        **{field.name: getattr(args, field.name) for field in fields(ReadingOptions)}
    )
    listed = read_stations(args.stations) if args.stations else []
    files = files_in(args.readings)
    for file in files if len(files) == 1 or args.step else ():  # others may lengthen the step
        refuse_if_too_large(file, options)
    tables = (table for file in files for table in read_tables(file))
    return gather_all(tables, listed, options, others=others)


def wants_several(args: Namespace) -> bool:
    return len(args.value or []) > 1 or args.value == [ALL]


def check_outputs(args: Namespace, outputs: Sequence[Path | None]) -> None:
    """Refuse outputs that can't be written or would overwrite an input, before the long work."""
    taken = {path.resolve() for path in (*files_in(args.readings), args.stations) if path}
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise InputError(f"{path} is also an input or another output. Write somewhere else")
        if path.is_dir() or not os.access(path.parent, os.W_OK) or not path.parent.is_dir():
            raise InputError(f"{path} can't be written. Is its folder there, and writable?")
        taken.add(path.resolve())
