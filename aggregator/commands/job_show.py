"""`fedsense job show`: how a job stands, what it has found, and what its sites have left."""

import argparse
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from aggregator.commands.arguments import add_config_argument
from aggregator.commands.job_list import warn_unless_running, when
from aggregator.settings import AggregatorSettings
from aggregator.training import queries, report
from aggregator.training.queries import JobDetails
from fedsense.config import settings
from fedsense.errors import InputError
from fedsense.storage import files
from fedsense.training import schema_file, statistics, wording

_POLL = 0.5  # seconds
_FOR_ACCOUNTS = 5.0  # seconds after a job ends, for its sites to say what they have left


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", help="as `job list` shows it")
    parser.add_argument("--wait", action="store_true", help="until it ends; exit 1 unless finished")
    parser.add_argument(
        "--schema", type=Path, metavar="FILE", help="write a statistics job's schema, with ranges"
    )
    add_config_argument(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    config = settings.load(args.config, AggregatorSettings)
    code = show(config, args.name, wait=args.wait, as_json=args.json)
    if args.schema:
        details = queries.details(config.state, args.name)
        if details.statistics is None or details.schema is None:
            raise InputError("--schema takes its ranges from statistics, and this job has none")
        spanned = statistics.with_spans(details.schema, details.statistics)
        files.write_bytes(args.schema, schema_file.text(spanned).encode())
    return code


def show(config: AggregatorSettings, name: str, *, wait: bool, as_json: bool) -> int:
    if queries.job(config.state, name).ended is None:
        warn_unless_running(config)
    if wait:
        _wait(config.state, name)
    details = queries.details(config.state, name)
    if as_json:
        print(msgspec.json.encode(details).decode())
    else:
        print(*map(wording.printable, _lines(details)), sep="\n")
    return int(wait and details.job.state != "finished")


def _wait(folder: Path, name: str) -> None:
    said = ""
    while (job := queries.job(folder, name)).ended is None:
        if (now := ": ".join(filter(None, [job.state, job.detail]))) != said:
            print(wording.printable(said := now), file=sys.stderr)
        time.sleep(_POLL)
    while time.time() < job.ended + _FOR_ACCOUNTS and not queries.accounts_are_in(folder, job):
        time.sleep(_POLL)


def _lines(details: JobDetails) -> Iterator[str]:
    job = details.job
    steps = "rounds" if job.kind == "training" else "sites"
    yield f"{job.name}: {job.kind}, {job.state}" + (f" ({job.detail})" if job.detail else "")
    yield f"  {job.round} of {job.rounds} {steps}, epsilon {job.epsilon:g}, delta {job.delta:g}"
    yield f"  Purpose: {job.purpose or 'not stated'}"
    times = f"started {when(job.started)}, ended {when(job.ended)}"
    yield f"  Submitted {when(job.submitted)} UTC by {job.by}; {times}"
    if details.model:
        yield f"  Model: {details.model}"
    if any(site.trust for site in details.sites):
        rows = [list(report.SITE_HEADINGS), *map(report.site_cells, details.sites)]
        yield from ["", *wording.aligned([list(row) for row in zip(*rows, strict=True)])]
    if found := details.statistics:
        yield from ["", *wording.aligned(wording.description(found)), "", _BARS]
        yield from (f"{d.site} differs in {d.column}: {d.what}" for d in found.differences)
    if tested := details.evaluation:
        table = wording.performance({"all sites": tested.pooled} | tested.sites)
        yield from ["", *wording.aligned(table)]
        if len(tested.pooled) == 1 and tested.pooled[0].curve:
            yield from ["", *wording.aligned(wording.calibration_curve(tested.pooled[0]))]
        yield from ["", _BARS]
        yield from (f"The model does much worse at {w.site}: {w.what}" for w in tested.weaknesses)
    if details.budgets:
        yield from ["", "Budgets, as the sites last said"]
    for site, balances in details.budgets.items():
        yield from (f"  {site}: {wording.balance(balance)}" for balance in balances)


_BARS = "The truth is within each ± nine times in ten."
