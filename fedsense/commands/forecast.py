"""`fedsense forecast`: what follows the user's own files. Nothing leaves the machine."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedsense.commands.reading import add_reading_arguments, check_outputs, read, wants_several
from fedsense.recovery.forecasting import chance_above
from fedsense.tables import results
from fedsense.tables.forecasts import FileForecast, backtest, forecast_all
from fedsense.tables.names import counted, listed
from fedsense.tables.readings import Readings
from fedsense.tables.report import figure

_SHOWN = 12  # sensors


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", type=Path, metavar="FILE", help="every forecast, with its 90%% interval")
    add("--horizon", metavar="LENGTH", help="how far ahead, such as 48h (default: a day of hours)")
    add("--limit", type=float, metavar="X", help="also give the chance of a value above X")
    add("--json", action="store_true", help="print the report as one JSON object")
    add_reading_arguments(parser)


def run(args: Namespace) -> None:
    if args.output:
        results.check_output(args.output)
    check_outputs(args, [args.output])
    gathered = read(args, others=True)
    outlooks = forecast_all(gathered, args.horizon, args.limit)
    several, first = wants_several(args), next(iter(outlooks))
    if args.output:
        sensors = pd.Index([station.sensor for station in gathered[0].stations])
        tables = {name: outlook.table(sensors, args.limit) for name, outlook in outlooks.items()}
        results.write(results.stacked(tables) if several else tables[first], args.output)

    summaries = {
        name: _summary(outlook, gathered, args.limit) for name, outlook in outlooks.items()
    }
    notes, written = gathered[0].notes, [str(args.output)] if args.output else []
    if args.json:
        summary = {"quantities": summaries} if several else summaries[first]
        print(json.dumps({**summary, "notes": notes, "written": written}))
        return
    lines = [("Note", note) for note in notes]
    for name, summary in summaries.items():
        lines += _in_words(name, summary, args.limit)
    lines += [("Wrote", path) for path in written]
    print("\n".join(f"{label:<9}{text}" for label, text in lines))


def _summary(
    outlook: FileForecast, gathered: list[Readings], limit: float | None
) -> dict[str, Any]:
    """Each sensor's peak: its highest value or, with a `limit`, its likeliest slot to pass that."""
    estimate, readings, peaks = outlook.estimate, outlook.readings, {}
    chances = None if limit is None else chance_above(estimate, limit)
    for row in np.flatnonzero(np.isfinite(estimate[0, :, 0])):
        slot = np.argmax(estimate[0, row] if chances is None else chances[row])
        peak = dict(zip(("value", "low", "high"), estimate[:, row, slot].tolist(), strict=True))
        peak |= {"time": outlook.times[slot].isoformat()}
        peak |= {} if chances is None else {"chance": float(chances[row, slot])}
        peaks[readings.stations[row].sensor] = peak
    score, horizon = backtest(outlook, gathered), len(outlook.times)
    recent = readings.grid.values[:, readings.grid.times < outlook.times[0]][:, -horizon:]
    silent = [readings.stations[row].sensor for row in np.flatnonzero(np.isnan(recent).all(axis=1))]
    return {
        "issued": outlook.times[0].isoformat(),
        "end": outlook.times[-1].isoformat(),
        "slots": horizon,
        "step": str(readings.grid.step),
        "silent": silent,
        "backtest": score and score._asdict(),
        "peaks": peaks,
    }


def _in_words(name: str, summary: dict[str, Any], limit: float | None) -> list[tuple[str, str]]:
    peaks, of = summary["peaks"], f"{name} at " if name else ""
    slots = f"{counted(summary['slots'], 'slot')} of {summary['step']}"
    lines = [
        ("Forecast", f"{of}{counted(len(peaks), 'sensor')}, for {slots}"),
        ("", f"{summary['issued']} to {summary['end']}"),
    ]
    if summary["silent"]:
        lines.append(("Note", f"no recent reading from {listed(summary['silent'])}"))
    ranked = sorted(
        peaks, key=lambda sensor: -peaks[sensor]["value" if limit is None else "chance"]
    )
    for sensor in ranked[:_SHOWN]:
        peak = peaks[sensor]
        text = (
            f"{sensor}: {figure(peak['value'])} ({figure(peak['low'])} to {figure(peak['high'])})"
        )
        text += f" at {peak['time']}"
        text += "" if limit is None else f", with a {peak['chance']:.0%} chance above {limit:g}"
        lines.append(("Peak" if sensor == ranked[0] else "", text))
    if len(ranked) > _SHOWN:
        lines.append(("", f"and {len(ranked) - _SHOWN:,} lower"))
    if not (score := summary["backtest"]):
        return [*lines, ("Error", "unknown: the history is too short to try earlier forecasts")]
    return [
        *lines,
        ("Error", f"MAE {figure(score['mae'])} in {counted(score['origins'], 'earlier forecast')}"),
        ("", f"the last reading would have MAE {figure(score['last_reading_mae'])}"),
        ("", f"the 90% intervals held {score['coverage']:.0%} of the readings"),
    ]
