"""`fedsense recover`: fill the gaps in the user's own files. Nothing leaves the machine."""

import json
from argparse import ArgumentParser, Namespace
from contextlib import nullcontext
from pathlib import Path

import pandas as pd

from fedsense import cores
from fedsense.commands.reading import add_reading_arguments, check_outputs, read, wants_several
from fedsense.errors import InputError
from fedsense.recovery.solvers import SOLVERS
from fedsense.tables import report, results
from fedsense.tables.filling import Filling, Noise, fill_all
from fedsense.tables.readings import Readings, files_in

_LARGE = 12_000_000  # bytes. As a wide CSV, that is far more cells than one core is left with


def add_arguments(parser: ArgumentParser) -> None:
    add_reading_arguments(parser)
    add = parser.add_argument
    add("--solver", choices=list(SOLVERS), default="auto")

    add = parser.add_argument_group("what to write").add_argument
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="the filled table")
    add("--details", type=Path, metavar="FILE", help="each gap and suspect reading, with intervals")
    add(
        "--plot",
        type=Path,
        metavar="FILE",
        nargs="?",
        const=Path(),
        help="a PNG, SVG or PDF picture",
    )
    add("--replace-suspects", action="store_true", help="replace readings that are clearly wrong")
    add("--json", action="store_true", help="print the report as one JSON object")

    add = parser.add_argument_group("to see what a deployment's noise would cost").add_argument
    add("--excursion", type=float, metavar="X", help="add noise that hides a change of X")
    add("--epsilon", type=float, metavar="E", help="how well it is hidden (default: 1)")


def run(args: Namespace) -> None:
    if args.plot == Path():
        args.plot = Path(str(args.output).removesuffix(".gz")).with_suffix(".png")
    several = wants_several(args)
    _check_paths(args, several=several)
    size = sum(file.stat().st_size for file in files_in(args.readings) if file.is_file())
    with cores.workers_ready(fill_all.__module__) if size > _LARGE else nullcontext():
        noise, gathered = _noise(args), read(args, others=True)
        fillings = fill_all(gathered, args.solver, noise)
    times, sensors = gathered[0].grid.times, pd.Index([s.sensor for s in gathered[0].stations])
    files, tables, details, summaries = len(files_in(args.readings)), {}, {}, {}
    for readings, filling in zip(gathered, fillings, strict=False):
        result = results.tabulate(readings, filling, times, sensors)
        tables[readings.name] = result.estimate if args.replace_suspects else result.values
        summaries[readings.name] = report.summarise(files, readings, result)
        if args.details:
            details[readings.name] = result.details()

    name = gathered[0].name
    results.write(results.side_by_side(tables) if several else tables[name], args.output)
    if args.details:
        results.write(results.stacked(details) if several else details[name], args.details)
    if args.plot:
        _plot(args.plot, gathered[0], fillings[0])

    written = [str(path) for path in (args.output, args.details, args.plot) if path]
    if args.json:
        summary = {"quantities": summaries} if several else summaries[name]
        print(json.dumps({**summary, "written": written}))
        return
    if several:
        print(report.several_in_words(summaries))
    else:
        print(report.in_words(summaries[name], replaced=args.replace_suspects))
    print(f"{'Wrote':<9}{', '.join(written)}")


def _plot(path: Path, readings: Readings, filling: Filling) -> None:
    from fedsense.tables.plots import plot_series

    plot_series(
        path,
        readings.grid.times,
        [station.sensor for station in readings.stations],
        readings.grid.values,
        filling.estimate,
        unit=readings.name[:24],
        suspects=filling.suspects,
    )


def _noise(args: Namespace) -> Noise | None:
    if args.excursion is not None:
        return Noise(args.excursion, 1.0 if args.epsilon is None else args.epsilon)
    if args.epsilon is not None:
        raise InputError("--epsilon needs --excursion, the change in a reading that noise hides")
    return None


def _check_paths(args: Namespace, *, several: bool) -> None:
    for table in filter(None, (args.output, args.details)):
        results.check_output(table)
    if args.plot:
        from fedsense.tables.plots import check_picture

        check_picture(args.plot)
        if several:
            raise InputError("--plot draws one quantity, so choose one with --value")
    check_outputs(args, [args.output, args.details, args.plot])
