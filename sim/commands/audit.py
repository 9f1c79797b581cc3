"""`fedsense sim audit`."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table

from fedsense.errors import InputError
from fedsense.tables.plots import check_picture
from sim import datasets
from sim.audit.picture import draw
from sim.audit.readings import audit_gradients, audit_readings, audit_unprotected
from sim.commands.replay import add_network_arguments, read_network_arguments
from sim.testbed import Options

_IMAGE_ROWS = {
    "unprotected": "Rebuilt, protection off",
    "protected": "Rebuilt, protection on",
    "unrelated": "Another real image",
    "mismatched": "Another image rebuilt, protection on",
}

_Audited = tuple[dict[str, Any], Table]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("dataset", help=f"{_names()}, or a path to images")
    add_network_arguments(parser)
    parser.set_defaults(epsilon=None)  # sensors and gateways each have their own default
    add("--live", action="store_true", help="close the slots one by one, from a cold start")
    add("--images", type=int, default=8, metavar="N", help="how many to rebuild (default 8)")
    add(
        "--plot",
        type=Path,
        nargs="?",
        const=Path("audit.png"),
        metavar="FILE",
        help="draw the result",
    )
    add("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> None:
    sensors = args.dataset in datasets.SENSOR_SETS
    if not (sensors or args.dataset in datasets.IMAGE_SETS or Path(args.dataset).exists()):
        raise InputError(f"{args.dataset!r} is no file or folder, nor one of {_names()}")
    if args.plot:
        check_picture(args.plot)
    with Console(stderr=True).status("Auditing") as status:
        report, table = (_sensors if sensors else _images)(args, status.update)
    if args.json:
        print(json.dumps(report))
    else:
        Console().print(table)


def _names() -> str:
    return ", ".join([*datasets.SENSOR_SETS, *datasets.IMAGE_SETS])


def _sensors(args: argparse.Namespace, progress: Callable[[str], None]) -> _Audited:
    args.epsilon = Options.epsilon if args.epsilon is None else args.epsilon
    dataset = datasets.load(args.dataset)
    given, _, options = read_network_arguments(args, dataset)
    settings = "With noise" if options.noise else "No noise"
    audit = audit_readings(
        dataset, given, options, live=args.live, progress=lambda s: progress(f"{settings}: {s}")
    )
    progress("Protection off")
    unprotected = audit_unprotected(dataset, given, options)
    gradients = audit_gradients(dataset, given)
    if args.plot:
        draw(args.plot, dataset, audit, unprotected, settings)
    report: dict[str, Any] = {
        "dataset": dataset.name,
        "solver": options.solver,
        "epsilon": options.epsilon if options.noise else None,
        "duration": str(options.duration) if options.noise else None,
        "readings": int(np.isfinite(given).sum()),
        "tolerance": audit.tolerance,
        **audit.score(audit.rebuilt),
        "unprotected": unprotected.score(unprotected.rebuilt),
        "gradients": gradients.score(gradients.rebuilt),
        "published": audit.score(audit.heard),
        "field": audit.score(audit.rebuilt),
        "privatised": audit.score(audit.heard, audit.values),
    }
    table = Table(
        "Rebuilt from the traffic",
        title=f"{report['readings']:,} readings of {dataset.name}, in {dataset.unit}",
    )
    for heading in (f"Within {audit.tolerance:g}", "MAE"):
        table.add_column(heading, justify="right")
    for name, scores in {
        "Readings, protection off": report["unprotected"],
        "Readings, from the paper's gradients alone": report["gradients"],
        f"Readings, {settings.lower()}, as published": report["published"],
        f"Readings, {settings.lower()}, at best": report,
        f"Privatised values, {settings.lower()}": report["privatised"],
    }.items():
        table.add_row(name, f"{scores['exact_share']:.1%}", f"{scores['mae']:.3f}")
    return report, table


def _images(args: argparse.Namespace, progress: Callable[[str], None]) -> _Audited:
    from fedsense.training.schedule import EPSILON
    from sim.audit.images import audit_images  # only images need torch
    from sim.training.data import locate

    epsilon = EPSILON if args.epsilon is None else args.epsilon
    if args.live or args.outages or args.hidden_days or args.solver != "auto":
        raise InputError("--live, --outages, --hidden-days and --solver are for sensor datasets")
    if args.seed < 0 or not 0.1 <= epsilon <= 100:
        raise InputError("--seed must be 0 or more, and --epsilon from 0.1 to 100")
    done = iter(range(1, args.images + 1))
    audit = audit_images(
        locate(args.dataset),
        args.images,
        epsilon,
        args.seed,
        lambda: progress(f"Rebuilt {next(done)} of {args.images} images"),
    )
    if args.plot:
        audit.draw(args.plot)
    figures = audit.figures()
    table = Table(
        "Each image beside",
        title=f"iDLG on {args.images} images, each a site's only record, at epsilon {epsilon:g}",
    )
    for heading in ("MSE", "PSNR, dB", "MAE", "SSIM", "Same label"):
        table.add_column(heading, justify="right")
    for key, name in _IMAGE_ROWS.items():
        cells = "{mse:.4f} {psnr:.1f} {mae:.3f} {ssim:.3f} {label_accuracy:.0%}"
        table.add_row(name, *cells.format(**figures[key]).split())
    chosen = figures["unprotected" if args.no_privacy else "protected"]
    return {"dataset": args.dataset, **chosen, **figures}, table
