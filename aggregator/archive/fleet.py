"""Every device: whether it is there, how complete its readings are, and its privacy settings."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Literal

from msgspec import Struct

from aggregator import status
from aggregator.archive.completeness import Capture
from aggregator.archive.liveness import Liveness
from aggregator.archive.reader import Archive
from aggregator.fleet import MOST_DEVICES
from aggregator.status import Presence
from aggregator.training import state
from fedsense.errors import ProtocolError
from fedsense.protocol import codec, recovery
from fedsense.protocol.messages import Hello
from fedsense.protocol.recovery import SensorOffer, SensorOffers
from fedsense.training.messages import Trust

Condition = Literal["never seen", "silent", "faulty", "late", "unknown", "online", "revoked"]
"""From the worst. A faulty device is connected, and has problems."""


class SiteBudget(Struct, frozen=True):
    """What a gateway's owner allows for all its training, as it last said."""

    epsilon: float
    delta: float
    trust: Trust


class DeviceSummary(Struct, frozen=True):
    """A device of the fleet, as readers see it.

    `completeness` is the share of its sensors' last 24 slots in which they had a reading.

    Those are the slots up to now, since it was enrolled. Its `presence` is unknown while the
    aggregator can't hear devices.
    """

    name: str
    presence: Presence | Literal["unknown"]
    condition: Condition
    last_seen: float | None
    completeness: float | None
    problems: tuple[str, ...]
    sensors: tuple[SensorOffer, ...]
    training: SiteBudget | None

    @property
    def epsilon(self) -> float | None:
        """The loosest of its settings. A sensor with no noise makes it infinite."""
        settings = [sensor.epsilon or float("inf") for sensor in self.sensors]
        return max(settings + ([self.training.epsilon] if self.training else []), default=None)


def devices(archive: Archive, captures: Iterable[Capture]) -> list[DeviceSummary]:
    liveness = Liveness.of(archive)
    heard = status.devices(liveness.hearing)
    with archive.connect() as db:
        hellos = dict(db.execute("SELECT name, hello FROM devices"))
    budgets, by_device = _budgets(archive.folder), defaultdict(list)
    for capture in captures:
        by_device[capture.sensor.device].append(capture)
    found = []
    for name, last in sorted(status.devices(liveness.shards).items()):
        device, own = heard.get(name, last), by_device[name]
        known = name in heard or device.presence == "revoked"
        presence: Presence | Literal["unknown"] = device.presence if known else "unknown"
        # The store remembers a silence that a device forgets when it restarts.
        problems = device.problems or (_silences(own) if presence == "online" else ())
        due, offer = sum(capture.due for capture in own), _offer(hellos.get(name, b""))
        found.append(
            DeviceSummary(
                name=name,
                presence=presence,
                condition=_condition(presence, device.last_seen, problems),
                last_seen=device.last_seen,
                completeness=sum(capture.reported for capture in own) / due if due else None,
                problems=problems,
                sensors=offer.sensors if offer else (),
                training=budgets.get(name),
            )
        )
    return found


def _condition(
    presence: Presence | Literal["unknown"], last_seen: float | None, problems: tuple[str, ...]
) -> Condition:
    if presence == "silent" and last_seen is None:
        return "never seen"
    return "faulty" if problems and presence in ("online", "late") else presence


def _silences(captures: list[Capture]) -> tuple[str, ...]:
    silent = [f"{c.sensor.name} ({c.signal})" for c in captures if c.silent]
    others = f" and {len(silent) - 1:,} more" if len(silent) > 1 else ""
    return (f"no recent reading has come from sensor {silent[0]}{others}",) if silent else ()


@lru_cache(MOST_DEVICES)
def _offer(hello: bytes) -> SensorOffers | None:
    """An unreadable offer is already among the device's problems."""
    with suppress(ProtocolError, KeyError):
        return codec.decode(codec.decode(hello, Hello).offers[recovery.KIND], SensorOffers)
    return None


def _budgets(folder: Path) -> dict[str, SiteBudget]:
    with state.reading(folder) as db:
        return {
            site: SiteBudget(site_status.budget, site_status.delta, site_status.trust)
            for job in state.jobs(db)
            for site, history in state.site_histories(db, job).items()
            if (site_status := history.site_status) is not None
        }
