"""Series as a table, CSV, JSON or GeoJSON, in pieces that can be written as they come."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from datetime import tzinfo
from functools import lru_cache
from itertools import repeat

import msgspec

from aggregator.archive.catalogue import Signal
from aggregator.archive.reader import SeriesRun
from fedsense.storage.spreadsheet import to_cell
from fedsense.timeline.slots import moment
from fedsense.timeline.zones import UTC

COLUMNS = (
    "time,signal,sensor,region,value,low,high,uncertainty,reported,final,"
    "quality,observed,unit,latitude,longitude"
)
_POINT = "{" + ",".join(f'"{key}":%s' for key in COLUMNS.split(",")) + "}"


def as_csv(signal: Signal, runs: Iterable[SeriesRun], zone: tzinfo = UTC) -> Iterator[str]:
    yield f"{COLUMNS}\n"
    for run in runs:
        before = repeat(_cells(to_cell(signal.name), to_cell(run.sensor), run.region))
        after = repeat(_cells(to_cell(signal.unit), run.latitude, run.longitude))
        times, observed = map(iso, run.time, repeat(zone)), _each(run.observed, null="")
        rows = zip(times, before, *_figures(run), run.quality, observed, after, strict=False)
        yield "\n".join(map(",".join, rows)) + "\n"


def as_json(signal: Signal, runs: Iterable[SeriesRun], zone: tzinfo = UTC) -> Iterator[str]:
    """One object, whose `points` have the CSV's columns as their keys."""
    yield f'{{"signal":{_json(signal.name)},"unit":{_json(signal.unit)},"points":['
    for number, run in enumerate(runs):
        yield ("," if number else "") + ",".join(_points(signal, run, zone))
    yield "]}\n"


def as_geojson(signal: Signal, runs: Iterable[SeriesRun], zone: tzinfo = UTC) -> Iterator[str]:
    """A feature for each sensor and time (RFC 7946), with the CSV's columns as its properties."""
    yield '{"type":"FeatureCollection","features":['
    for number, run in enumerate(runs):
        place = _json(geometry(run.latitude, run.longitude))
        opening = f'{{"type":"Feature","geometry":{place},"properties":'
        features = (f"{opening}{point}}}" for point in _points(signal, run, zone))
        yield ("," if number else "") + ",".join(features)
    yield "]}\n"


def geometry(latitude: float | None, longitude: float | None) -> dict[str, object] | None:
    if latitude is None or longitude is None:
        return None
    east = longitude - 360 if longitude > 180 else longitude
    return {"type": "Point", "coordinates": [east, latitude]}


def as_table(signal: Signal, runs: Iterable[SeriesRun], zone: tzinfo = UTC) -> Iterator[str]:
    title = f"{signal.name} ({signal.unit})" if signal.unit else signal.name
    yield (
        f"{title}, with its 90% interval{'' if zone is UTC else f'. Times are in {zone}'}\n"
        f"{'time (UTC)' if zone is UTC else 'time':19} {'value':>10} {'low':>10} {'high':>10}  "
        f"reported  state        quality    {'observed':>10}  region  sensor\n"
    )
    for run in runs:
        yield "".join(
            f"{iso(time, zone)[:19].replace('T', ' ')} {value:10.3f} {low:10.3f} {high:10.3f}  "
            f"{_share(reported):8}  {'final' if final else 'provisional':11}  {quality:10} "
            f"{'' if observed is None else f'{observed:.3f}':>10}  {run.region:6}  {run.sensor}\n"
            for time, value, low, high, reported, final, quality, observed in zip(
                *run.columns, strict=True
            )
        )


def _points(signal: Signal, run: SeriesRun, zone: tzinfo) -> Iterator[str]:
    times = (f'"{iso(time, zone)}"' for time in run.time)
    before = map(repeat, map(_json, (signal.name, run.sensor, run.region)))
    after = map(repeat, map(_json, (signal.unit, run.latitude, run.longitude)))
    columns = times, *before, *_figures(run), _each(run.quality), _each(run.observed), *after
    return map(_POINT.__mod__, zip(*columns, strict=False))


def _figures(run: SeriesRun) -> list[list[str]]:
    uncertainty = [(high - low) / 2 for low, high in zip(run.low, run.high, strict=True)]
    return list(map(_each, (run.value, run.low, run.high, uncertainty, run.reported, run.final)))


def _each(column: Sequence[object], null: str = "null") -> list[str]:
    # msgspec writes the same shortest digits as `repr`, many times faster.
    return _json(column)[1:-1].replace("null", null).split(",")


def _cells(*cells: object) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue().rstrip("\r\n")


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _share(reported: float) -> str:
    return {0.0: "no", 1.0: "yes"}.get(reported) or f"{reported:.0%}"


@lru_cache(2**17)
def iso(time: int, zone: tzinfo = UTC) -> str:
    return moment(time).astimezone(zone).isoformat().replace("+00:00", "Z")
