"""What a running aggregator says of itself. It keeps this in its store, for others to read."""

import sqlite3
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

Presence = Literal["online", "late", "silent", "revoked"]

INTERVAL = 2.0
"""Seconds between writes."""
STALE = 30.0
"""A shard whose status is older than this many seconds is taken to be down."""


class DeviceStatus(Struct, frozen=True):
    presence: Presence
    last_seen: float | None
    problems: tuple[str, ...]


class GroupStatus(Struct, kw_only=True):
    """A region of a signal, or a training job."""

    kind: str
    name: str
    activity: str = ""
    """What its job is doing or waiting for, in words."""
    lag: float | None = None
    """Seconds since the oldest slot that has no value yet closed."""
    interval: float | None = None
    """Seconds between a region's new values."""
    silent: bool = False
    """Whether all of a region's sensors, having once reported, have stopped."""
    pending: int = 0
    """Past slots of a region whose values are still to be computed from readings that came late."""
    backlog: int = 0
    """Updates that a region's connected devices have yet to send."""
    stage: str | None = None
    """Of the round that is open, if one is."""
    awaited: tuple[str, ...] = ()
    excused: dict[str, str] = {}
    """The devices that fell out of the open or latest round, and why."""
    rounds: int = 0
    abandoned: int = 0
    last_abandoned: str | None = None
    """Why the latest round was abandoned, if it was."""
    last_seconds: float | None = None
    """From the time that the latest round's uploads were due until it ended."""


class OutboxStatus(Struct, frozen=True):
    depth: int
    rejected: int
    error: str | None


class ShardStatus(Struct, frozen=True, tag=True):
    shard: int
    time: float
    running: bool
    connected: bool
    devices: dict[str, DeviceStatus]
    groups: list[GroupStatus]
    dropped: dict[str, int]
    """Messages since this process started, by reason."""
    outbox: OutboxStatus | None

    def is_up(self, now: float) -> bool:
        return self.running and now - self.time < STALE


class _Details(Struct):
    """The part of a status that is large, and seldom changes."""

    devices: dict[str, DeviceStatus]
    groups: list[GroupStatus]


def encode(status: ShardStatus) -> tuple[bytes, bytes]:
    """Its summary and its details."""
    summary, details = (
        replace(status, devices={}, groups=[]),
        _Details(status.devices, status.groups),
    )
    return msgspec.json.encode(summary), msgspec.json.encode(details)


def write(db: sqlite3.Connection, shard: int, summary: bytes | None, details: bytes | None) -> None:
    """A part that is None stays as it was."""
    for table, body in (("status", summary), ("status_details", details)):
        if body is not None:
            db.execute(f"REPLACE INTO {table} VALUES (?, ?)", (shard, body))


def read(db: sqlite3.Connection) -> list[ShardStatus]:
    """The latest word from each shard."""
    query = "SELECT s.body, d.body FROM status s LEFT JOIN status_details d USING (shard)"
    if db.execute("PRAGMA user_version").fetchone() < (3,):
        query = "SELECT body, NULL FROM status"  # which then had the details in it
    return [_joined(*row) for row in db.execute(f"{query} ORDER BY shard")]


def _joined(summary: bytes, details: bytes | None) -> ShardStatus:
    status = msgspec.json.decode(summary, type=ShardStatus)
    if details is None:
        return status
    return replace(status, **asdict(msgspec.json.decode(details, type=_Details)))


def devices(shards: list[ShardStatus]) -> dict[str, DeviceStatus]:
    """Each device, as seen by the shard that heard from it last."""
    merged: dict[str, DeviceStatus] = {}
    for shard in shards:
        for name, device in shard.devices.items():
            if name not in merged or (device.last_seen or 0) > (merged[name].last_seen or 0):
                merged[name] = device
    return merged
