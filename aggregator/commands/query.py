"""`fedsense query`: recovered series from a state folder, or from a console's API."""

import argparse
import sys
from collections.abc import Iterable, Iterator
from datetime import tzinfo
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from aggregator.archive import formats
from aggregator.archive.catalogue import Signal
from aggregator.archive.reader import SeriesRun
from aggregator.commands import reading
from aggregator.commands.arguments import add_output_arguments
from fedsense.errors import InputError
from fedsense.timeline.slots import Step
from fedsense.timeline.zones import parse_zone

if TYPE_CHECKING:
    from fedsense.client import Client

_FORMATS = {
    "table": formats.as_table,
    "csv": formats.as_csv,
    "json": formats.as_json,
    "geojson": formats.as_geojson,
}
_SUFFIXES = {"": "table", ".txt": "table", ".csv": "csv", ".json": "json", ".geojson": "geojson"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    store = reading.add_store_arguments(parser)
    store.add_argument("--url", help="a console, with --token-file or FEDSENSE_TOKEN")
    parser.add_argument("--token-file", type=Path, metavar="FILE", help="for --url")
    what = reading.add_selection_arguments(parser)
    what.add_argument("--every", metavar="SPAN", help="means over 6h, 1d, 1mo and so on")
    what.add_argument("--forecast", action="store_true", help="the slots to come, not the past")
    what.add_argument(
        "--limit", type=float, metavar="LEVEL", help="with --forecast, the chance of passing it"
    )
    output = parser.add_argument_group("output")
    add_output_arguments(output, _FORMATS, default="table", flags=("csv", "json", "geojson"))


def run(args: argparse.Namespace) -> None:
    suffix = args.output.suffix.lower() if args.output else ""
    if (form := args.format or _SUFFIXES.get(suffix)) is None:
        raise InputError(f"query writes no {suffix} files. Name a .csv, .json, .geojson or .txt")
    zone = parse_zone(args.timezone)
    if args.forecast:
        _forecast(args, form, zone)
        return
    if args.limit is not None:
        raise InputError("--limit is for --forecast. `fedsense report` counts past exceedances")
    signal, runs = _local(args) if args.url is None else _remote(args)
    with reading.output(args.output) as output:
        output.writelines(_FORMATS[form](signal, _noting_none(signal, runs), zone))


def _forecast(args: argparse.Namespace, form: str, zone: tzinfo) -> None:
    from aggregator.archive import outlook, outlook_formats  # SciPy is slow to import

    if args.every is not None or args.last is not None:
        raise InputError("a forecast is of single slots to come, so it takes no --last or --every")
    if args.url is None:
        found = outlook.outlook(reading.archive(args), reading.selection(args), args.limit)
    else:
        answer = _client(args).get("forecast", **_wanted(args), above=args.limit)
        found = msgspec.convert(answer, outlook.StoredForecast)
    with reading.output(args.output) as output:
        output.write(outlook_formats.as_text(found, form, zone))
    if not found.forecasts:
        print(f"{found.signal.name} has no forecast of that yet.", file=sys.stderr)


def _local(args: argparse.Namespace) -> tuple[Signal, Iterable[SeriesRun]]:
    archive, every = reading.archive(args), None if args.every is None else Step(args.every)
    query = archive.resolve(reading.selection(args)._replace(every=every))
    return query.signal, archive.read(query)


def _remote(args: argparse.Namespace) -> tuple[Signal, Iterable[SeriesRun]]:
    pages = _client(args).pages(**_wanted(args), last=args.last, every=args.every)
    first = next(pages)
    if any("quality" not in run for run in first["series"]):
        raise InputError(f"{args.url} runs an older fedsense. Upgrade it, or query it with its own")
    runs = (SeriesRun(**run) for page in chain([first], pages) for run in page["series"])
    return msgspec.convert(first["signal"], Signal), runs


def _client(args: argparse.Namespace) -> "Client":
    from fedsense.client import Client  # slow to import

    try:
        return Client(args.url, args.token_file and args.token_file.read_text(errors="replace"))
    except OSError as error:
        raise InputError(f"{args.token_file}: {error.strerror}") from error


def _wanted(args: argparse.Namespace) -> dict[str, object]:
    keys = "signal", "sensor", "region", "start", "stop", "timezone"
    return {key: vars(args)[key] for key in keys}


def _noting_none(signal: Signal, runs: Iterable[SeriesRun]) -> Iterator[SeriesRun]:
    run = None
    for run in runs:
        yield run
    if run is None and signal.first is not None and signal.last is not None:
        span = f"from {formats.iso(signal.first)} to {formats.iso(signal.last)}"
        print(f"Nothing matches. {signal.name} has values {span}.", file=sys.stderr)
        print("For the slots after those, add --forecast.", file=sys.stderr)
    elif run is None:
        print(f"{signal.name} has no values yet. `fedsense status` says why.", file=sys.stderr)
