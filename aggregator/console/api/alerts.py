"""Alerts, and whether their receivers have them."""

from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query
from msgspec import Struct

from aggregator.alerts import history
from aggregator.alerts.history import Alert, ReceiverStatus
from aggregator.console.api.responses import Json, returns


class Alerts(Struct):
    alerts: list[Alert]
    receivers: list[ReceiverStatus]


def routes(folder: Path) -> APIRouter:
    router = APIRouter(prefix="/api", tags=["alerts"])

    @router.get("/alerts", responses=returns(Alerts))
    def alerts(
        firing: Annotated[bool | None, Query(description="Default: resolved ones too")] = None,
        limit: Annotated[int, Query(ge=1, le=100_000)] = 1_000,
    ) -> Json:
        """Alerts, newest first. One that is firing has no time `resolved`."""
        with history.reading(folder) as db:
            found = history.newest(db, firing=firing, limit=limit)
            return Json(Alerts(found, history.receivers(db)))

    return router
