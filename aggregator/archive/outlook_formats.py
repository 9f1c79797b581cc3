"""Forecasts as a table, CSV, JSON or GeoJSON."""

import csv
import io
from collections.abc import Iterator, Sequence
from datetime import tzinfo
from typing import Any

import msgspec

from aggregator.archive.formats import geometry, iso
from aggregator.archive.outlook import StoredForecast
from fedsense.storage.spreadsheet import to_cell
from fedsense.timeline.slots import Step

COLUMNS = "time,signal,sensor,issued,value,low,high,chance,unit,latitude,longitude"


def as_text(outlook: StoredForecast, form: str, zone: tzinfo) -> str:
    points, signal = list(_points(outlook, zone)), outlook.signal
    if form == "table":
        return "".join(f"{line}\n" for line in _table(outlook, points))
    if form == "csv":
        writer = csv.writer(text := io.StringIO(), lineterminator="\n")
        writer.writerow(COLUMNS.split(","))
        for point in points:
            writer.writerow(to_cell(v) if isinstance(v, str) else v for v in point.values())
        return text.getvalue()
    document: dict[str, Any] = {"signal": signal.name, "unit": signal.unit, "limit": outlook.limit}
    document |= {"points": points, "scores": outlook.scores}
    if form == "geojson":
        features = [
            {
                "type": "Feature",
                "geometry": geometry(p["latitude"], p["longitude"]),
                "properties": p,
            }
            for p in points
        ]
        document = {"type": "FeatureCollection", "features": features}
    return f"{msgspec.json.encode(document).decode()}\n"


def _points(outlook: StoredForecast, zone: tzinfo) -> Iterator[dict[str, Any]]:
    signal, keys = outlook.signal, COLUMNS.split(",")
    for each in outlook.forecasts:
        before = signal.name, each.sensor, iso(each.issued, zone)
        after = signal.unit, each.latitude, each.longitude
        chances: Sequence[float | None] = each.chance or [None] * len(each.time)
        for time, *figures in zip(each.time, each.value, each.low, each.high, chances, strict=True):
            yield dict(zip(keys, (iso(time, zone), *before, *figures, *after), strict=True))


def _table(outlook: StoredForecast, points: list[dict[str, Any]]) -> Iterator[str]:
    signal, limit = outlook.signal, outlook.limit
    unit = f" ({signal.unit})" if signal.unit else ""
    yield f"Forecast of {signal.name}{unit}, with its 90% interval"
    above = "" if limit is None else f"above {limit:g}  "
    yield f"{'time':25} {'value':>10} {'low':>10} {'high':>10}  {above}{'issued':25}  sensor"
    for p in points:
        chance = "" if limit is None else f"{p['chance']:{len(above) - 2}.0%}  "
        figures = " ".join(f"{p[key]:10.3f}" for key in ("value", "low", "high"))
        yield f"{p['time']:25} {figures}  {chance}{p['issued']:25}  {p['sensor']}"
    scores = outlook.scores
    for score in dict.fromkeys(scores[:1] + scores[len(scores) // 4 - 1 :][:1] + scores[-1:]):
        yield (
            f"{Step(f'{score.ahead}s')} ahead, the mean error of {score.count:,} recent forecasts "
            f"was {score.error:.3g}, and the last reading's {score.last_reading_error:.3g}. "
            f"The interval held {score.coverage:.0%}."
        )
