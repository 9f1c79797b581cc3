"""`fedsense export`: the owner's view, which never leaves the device by itself."""

import argparse
import csv
import sys
from contextlib import closing
from pathlib import Path
from typing import TextIO

from edge_agent.commands.arguments import add_config_argument
from edge_agent.recovery import journal, schema
from edge_agent.settings import AgentSettings
from fedsense.config import settings
from fedsense.errors import InputError
from fedsense.storage import database
from fedsense.storage.files import SECRET, replacing
from fedsense.storage.spreadsheet import to_cell
from fedsense.timeline.slots import Step, moment


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_argument(parser)
    parser.add_argument("-o", "--output", type=Path, help="a CSV file; default: standard output")


def run(args: argparse.Namespace) -> None:
    path = settings.load(args.config, AgentSettings).state / schema.FILE
    if args.output is None:
        _write(path, sys.stdout)
        return
    if args.output.suffix.lower() not in (".csv", ".txt", ""):
        raise InputError(f"{args.output}: the series is written as CSV, so name a .csv file")
    with replacing(args.output, SECRET) as scratch, scratch.open("w", encoding="utf-8") as output:
        _write(path, output)


def _write(path: Path, output: TextIO) -> None:
    with closing(database.connect_to_tables(path)) as db:
        writer = csv.writer(output, lineterminator="\n")
        writer.writerow(["time", "signal", "sensor", "value", "low", "high", "reported", "suspect"])
        for signal, sensor, step, slot, *rest in journal.owner_rows(db):
            time = moment(Step(step).start(slot)).isoformat()
            writer.writerow([time, to_cell(signal), to_cell(sensor), *rest])
