"""Signals, their sensors and series, and the field between them."""

from collections.abc import Container, Iterator
from itertools import chain
from math import inf
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response
from fastapi.responses import StreamingResponse
from msgspec import Struct

from aggregator.archive import catalogue, formats, reader
from aggregator.archive.catalogue import Signal, StoredSensor
from aggregator.archive.field import FieldValue, field_at
from aggregator.archive.reader import Archive, SeriesRun
from aggregator.archive.selection import Selection, parse_time
from aggregator.console.api.responses import Json, attachment, returns, returns_file
from fedsense.readings.quality import Quality
from fedsense.readings.stations import Station
from fedsense.timeline.slots import Step
from fedsense.timeline.zones import parse_zone

PAGE = 100_000
_GEOJSON = "application/geo+json"

SignalName = Annotated[str | None, Query(description="Needed where there are several")]
Time = Annotated[str | None, Query(description="ISO 8601; with no offset, UTC")]


class Page(Struct):
    """Each point covers `every`. If there is more, repeat the request with `next` as `cursor`."""

    signal: Signal
    every: str
    series: list[SeriesRun]
    next: str | None


class Dot(Struct):
    sensor: str
    latitude: float | None
    longitude: float | None
    value: float
    low: float
    high: float
    reported: bool
    final: bool
    quality: Quality
    observed: float | None


class SlotValues(Struct):
    """Every sensor's value in one slot.

    `missing` counts the active sensors with no value, as when their region's round is late.
    """

    time: int
    sensors: list[Dot]
    missing: int


def selection(
    signal: SignalName = None,
    sensor: Annotated[list[str], Query(description="Default: all", max_length=1000)] = [],  # noqa: B006
    region: Annotated[list[int], Query(description="Default: all", max_length=1000)] = [],  # noqa: B006
    start: Time = None,
    stop: Annotated[str | None, Query(description="Like `start`, and not included")] = None,
    last: Annotated[str | None, Query(description="Only the newest 24h, 7d and so on")] = None,
    every: Annotated[str | None, Query(description="Means over 6h, 1d, 1mo and so on")] = None,
    points: Annotated[
        int | None, Query(description="Choose `every` to leave about this many", ge=1, le=PAGE)
    ] = None,
    timezone: Annotated[
        str | None, Query(description="For days, and times with no offset: Europe/Paris and so on")
    ] = None,
) -> Selection:
    zone = parse_zone(timezone)
    begin, end = (None if text is None else parse_time(text, zone) for text in (start, stop))
    spans = (None if text is None else Step(text) for text in (last, every))
    return Selection(signal, sensor, region, begin, end, next(spans), next(spans), points, zone)


def routes(archive: Archive, nonnegative: Container[str]) -> APIRouter:
    """`nonnegative` names the signals that are never below zero."""
    router = APIRouter(prefix="/api", tags=["signals"])

    @router.get("/signals", responses=returns(list[Signal]))
    def signals() -> Json:
        """Every signal, with its unit, its step and the times that it covers."""
        return Json(archive.signals())

    @router.get("/sensors", responses=returns(list[StoredSensor]))
    def sensors(signal: SignalName = None) -> Json:
        """A signal's sensors, with their devices, regions and positions."""
        with archive.connect() as db:
            return Json(catalogue.sensors(db, catalogue.signal(db, signal).name))

    @router.get("/series", responses=returns(Page))
    def series(
        chosen: Annotated[Selection, Depends(selection)],
        limit: Annotated[int, Query(description="Points on a page", ge=1, le=PAGE)] = PAGE,
        cursor: Annotated[str | None, Query(pattern=r"^(-?[0-9]{1,11}:){3}[0-9a-z]+:")] = None,
    ) -> Json:
        """Recovered series, by sensor and then by time."""
        if cursor is None:
            query = archive.resolve(chosen)
            return Json(_page(query, archive.read(query), limit))
        # The cursor pins the range and the span, which would otherwise move as slots arrive.
        *times, every, sensor = cursor.split(":", 4)
        start, stop, time = map(int, times)
        query = archive.resolve(
            chosen._replace(start=start, stop=stop, last=None, every=Step(every))
        )
        begun = query._replace(
            sensors=[s for s in query.sensors if s.name == sensor], start=max(time, query.start)
        )
        rest = query._replace(sensors=[s for s in query.sensors if s.name > sensor])
        return Json(_page(query, chain(archive.read(begun), archive.read(rest)), limit))

    @router.get("/series.csv", response_class=Response, responses=returns_file("text/csv"))
    def series_csv(chosen: Annotated[Selection, Depends(selection)]) -> Response:
        """The same series as one CSV file, streamed."""
        query = archive.resolve(chosen)
        text = formats.as_csv(query.signal, archive.read(query), query.zone)
        return _download(text, "series.csv", "text/csv")

    @router.get("/series.geojson", response_class=Response, responses=returns_file(_GEOJSON))
    def series_geojson(chosen: Annotated[Selection, Depends(selection)]) -> Response:
        """The same series as GeoJSON, streamed: a feature for each sensor and time."""
        query = archive.resolve(chosen)
        text = formats.as_geojson(query.signal, archive.read(query), query.zone)
        return _download(text, "series.geojson", _GEOJSON)

    @router.get("/map", responses=returns(SlotValues))
    def snapshot(signal: SignalName = None, time: Time = None) -> Json:
        """Every sensor's position and value in the slot that holds `time`, or in the newest."""
        query = archive.snapshot(signal, _time(time))
        dots = list(map(_dot, archive.read(query)))
        missing = {s.name for s in query.sensors if s.active} - {dot.sensor for dot in dots}
        return Json(SlotValues(query.start, dots, len(missing)))

    @router.get("/field", responses=returns(FieldValue))
    def field(
        latitude: Annotated[float, Query(ge=-90, le=90)],
        longitude: Annotated[float, Query(ge=-180, le=360)],
        signal: SignalName = None,
        time: Time = None,
    ) -> Json:
        """The value at any spot, kriged from the nearest stations, with its 90% interval."""
        query = archive.snapshot(signal, _time(time))
        floor = 0.0 if query.signal.name in nonnegative else -inf
        return Json(field_at(archive, query, Station("", latitude, longitude), floor))

    return router


def _dot(run: SeriesRun) -> Dot:
    _, value, low, high, reported, final, quality, observed = (column[0] for column in run.columns)
    position = run.latitude, run.longitude
    return Dot(run.sensor, *position, value, low, high, reported > 0, final, quality, observed)


def _download(text: Iterator[str], name: str, media_type: str) -> Response:
    return StreamingResponse(text, media_type=media_type, headers=attachment(name))


def _page(query: reader.Query, runs: Iterator[SeriesRun], room: int) -> Page:
    page = Page(query.signal, str(query.every), [], None)
    for run in runs:
        if room:
            page.series.append(run.part(slice(room)))
        if len(run.time) > room:
            page.next = f"{query.start}:{query.stop}:{run.time[room]}:{query.every}:{run.sensor}"
            break
        room -= len(run.time)
    return page


def _time(text: str | None) -> int | None:
    return None if text is None else parse_time(text)
