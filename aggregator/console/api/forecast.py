"""Each sensor's newest forecast, and how recent ones have done."""

from typing import Annotated

from fastapi import APIRouter, Query

from aggregator.archive.outlook import StoredForecast, outlook
from aggregator.archive.reader import Archive
from aggregator.archive.selection import Selection, parse_time
from aggregator.console.api.responses import Json, returns
from fedsense.timeline.zones import parse_zone

Time = Annotated[str | None, Query(description="ISO 8601; with no offset, in `timezone`")]


def routes(archive: Archive) -> APIRouter:
    router = APIRouter(prefix="/api", tags=["signals"])

    @router.get("/forecast", responses=returns(StoredForecast))
    def forecast(
        signal: Annotated[str | None, Query(description="Needed where there are several")] = None,
        sensor: Annotated[list[str], Query(description="Default: all", max_length=1000)] = [],  # noqa: B006
        region: Annotated[list[int], Query(description="Default: all", max_length=1000)] = [],  # noqa: B006
        start: Time = None,
        stop: Time = None,
        timezone: Annotated[str | None, Query(description="Default: UTC")] = None,
        above: Annotated[float | None, Query(description="A limit, for `chance`")] = None,
    ) -> Json:
        """Forecasts with 90% intervals, and their running score beside the last reading's."""
        zone = parse_zone(timezone)
        begin, end = (None if text is None else parse_time(text, zone) for text in (start, stop))
        return Json(outlook(archive, Selection(signal, sensor, region, begin, end), above))

    return router
