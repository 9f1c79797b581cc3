"""The devices, searched, sorted and paged here so that a browser never holds thousands."""

import math
import time
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from threading import Lock
from typing import Annotated, Literal, get_args

from anyascii import anyascii
from fastapi import APIRouter, Query
from msgspec import Struct
from natsort import natsort_keygen

from aggregator import status
from aggregator.archive import completeness, fleet
from aggregator.archive.completeness import Capture
from aggregator.archive.fleet import Condition, DeviceSummary
from aggregator.archive.liveness import Liveness
from aggregator.archive.reader import Archive
from aggregator.console.api.responses import Json, returns
from aggregator.status import Presence

Column = Literal["name", "presence", "last_seen", "completeness", "epsilon", "problems"]

_RECOUNT = 10.0  # seconds for which the sensors' completeness is reused
_natural = natsort_keygen()


class DevicePage(Struct):
    """One page of the fleet's devices.

    `counts` and `conditions` are of the whole fleet, and `matching` of those asked for.
    """

    counts: dict[str, int]
    conditions: dict[str, int]
    matching: int
    devices: list[DeviceSummary]


def _watch(archive: Archive) -> Callable[[], list[DeviceSummary]]:
    """A function that gives every device in order of name, and reads them once for all callers."""
    lock = Lock()

    @lru_cache(1)
    def captures(_period: float) -> list[Capture]:
        return list(completeness.recent(archive, Liveness.of(archive).time))

    @lru_cache(1)
    def read(_period: float) -> list[DeviceSummary]:
        found = fleet.devices(archive, captures(time.monotonic() // _RECOUNT))
        return sorted(found, key=lambda device: _name_order(device.name))

    def everyone() -> list[DeviceSummary]:
        with lock:
            return read(time.monotonic() // status.INTERVAL)

    return everyone


def routes(archive: Archive) -> APIRouter:
    router, everyone = APIRouter(prefix="/api", tags=["fleet"]), _watch(archive)

    @router.get("/devices", responses=returns(DevicePage))
    def devices(
        search: Annotated[
            str, Query(description="Part of a device's or a sensor's name, or of a problem")
        ] = "",
        presence: Presence | None = None,
        condition: Condition | None = None,
        sort: Annotated[Column, Query(description="Ties go by name")] = "name",
        descending: bool = False,
        offset: Annotated[int, Query(ge=0, le=10**6)] = 0,
        limit: Annotated[int, Query(ge=1, le=100_000)] = 100,
    ) -> Json:
        """Each device's presence, completeness, problems and privacy settings."""
        known, part = everyone(), _plain(search.strip())
        found = [
            device
            for device in known
            if presence in (None, device.presence)
            and condition in (None, device.condition)
            and (not part or _matches(device, part))
        ]
        page = _ranked(found, sort, descending)[offset : offset + limit]
        presences, conditions = (
            Counter(d.presence for d in known),
            Counter(d.condition for d in known),
        )
        counts = {kind: presences[kind] for kind in get_args(Presence)}
        by_condition = {kind: conditions[kind] for kind in get_args(Condition)}
        return Json(DevicePage(counts, by_condition, len(found), page))

    return router


def _plain(text: str) -> str:
    """Without case and accents, so that `ecole` finds `ÉCOLE`."""
    return text.lower() if text.isascii() else anyascii(text).lower()


@lru_cache(100_000)
def _name_order(name: str) -> tuple[str | int, ...]:
    return _natural(_plain(name))  # type: ignore[return-value]


def _matches(device: DeviceSummary, part: str) -> bool:
    texts = device.name, *device.problems, *(sensor.sensor for sensor in device.sensors)
    return any(part in _plain(text) for text in texts) or any(
        part == _plain(sensor.signal) for sensor in device.sensors
    )


def _ranked(devices: list[DeviceSummary], column: Column, descending: bool) -> list[DeviceSummary]:
    """`devices` are in order of name. Those with nothing in the `column` come last."""
    if column == "name":
        return devices[::-1] if descending else devices
    ranks = [(_rank(device, column), device) for device in devices]
    sign = -1 if descending else 1
    ranks.sort(key=lambda pair: (pair[0] is None, sign * (pair[0] or 0)))
    return [device for _, device in ranks]


def _rank(device: DeviceSummary, column: Column) -> float | None:
    match column:
        case "presence":
            return get_args(Condition).index(device.condition)
        case "problems":
            return -len(device.problems)
        case "last_seen" | "completeness" if device.last_seen is None:
            return -math.inf
        case "last_seen":
            # Every connected device is heard all the time, and would change places while paged.
            return math.inf if device.presence == "online" else device.last_seen
        case "completeness":
            return device.completeness
    return device.epsilon
