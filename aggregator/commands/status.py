"""`fedsense status`. It exits with 1 unless the aggregator is running and connected."""

import argparse
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress

import msgspec

from aggregator import status
from aggregator.alerts import history
from aggregator.archive import completeness
from aggregator.archive.reader import Archive
from aggregator.commands.arguments import add_config_argument
from aggregator.settings import AggregatorSettings
from aggregator.status import DeviceStatus, GroupStatus, ShardStatus
from aggregator.store import adjustments, health, schema
from aggregator.store.health import SensorProblem
from fedsense.config import settings
from fedsense.errors import InputError, OperationError

_MOST_LINES = 20
_HARMLESS = ("repeated", "stale")  # a sound device sends these whenever an answer is slow


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_argument(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    config, now = settings.load(args.config, AggregatorSettings), time.time()
    with closing(schema.connect_readonly(config.state)) as db:
        shards, sick = status.read(db), health.current_problems(db)
        excluded = adjustments.excluded(db, now)
    with history.reading(config.state) as db:
        alerts = history.newest(db, firing=True)
    devices = status.devices(shards)
    healthy = any(s.shard == config.shard.index and s.is_up(now) and s.connected for s in shards)
    if args.json:
        summaries = [msgspec.to_builtins(s) | {"up": s.is_up(now)} for s in shards]
        for summary in summaries:
            del summary["devices"], summary["type"]
        document = {"healthy": healthy, "shards": summaries, "devices": devices, "problems": sick}
        print(msgspec.json.encode(document | {"alerts": alerts}).decode())
        return 0 if healthy else 1
    known = {shard.shard: shard for shard in shards}
    for index in range(config.shard.count):
        name = "Aggregator" if config.shard.count == 1 else f"Shard {index}"
        lines = _shard(name, known[index], now) if index in known else [f"{name}: never heard from"]
        print(*lines, sep="\n")
    print(*_devices(devices, now), *_sensors(sick, now), sep="\n")
    if healthy and (silent := _silent_sensors(config, now)):
        print(f"No recent readings from: {_names(silent)}")
    if excluded:
        print(f"Excluded: {_names([a.sensor for a in excluded])}. See `fedsense adjust list`")
    if alerts:
        newest = (f"  {alert.id}: {_printable(alert.message)}" for alert in alerts[:_MOST_LINES])
        print(f"Alerts: {len(alerts):,} firing", *newest, sep="\n")
    return 0 if healthy else 1


def _shard(name: str, shard: ShardStatus, now: float) -> Iterator[str]:
    if not shard.is_up(now):
        yield f"{name}: not running. What follows is from {_span(now - shard.time)} ago."
    else:
        yield f"{name}: running, {'connected to' if shard.connected else 'cut off from'} the broker"
    if outbox := shard.outbox:
        fault = f" ({outbox.error})" if outbox.error else ""
        waiting = f"{outbox.depth:,} points wait for InfluxDB{fault}"
        yield f"  Outbox: {waiting}, {outbox.rejected:,} rejected"
    if dropped := [f"{n} {why}" for why, n in shard.dropped.items() if why not in _HARMLESS]:
        yield f"  Dropped messages: {', '.join(dropped)}"
    for group in shard.groups:
        yield from _group(group)


def _group(group: GroupStatus) -> Iterator[str]:
    lag = "" if group.lag is None else f", lag {_span(group.lag)}"
    rounds = "1 round" if group.rounds == 1 else f"{group.rounds:,} rounds"
    yield f"  {group.name}: {group.activity or 'idle'}{lag}, {rounds}"
    if group.backlog:
        yield f"    {group.backlog:,} earlier values have yet to come from its devices"
    if group.pending:
        yield f"    {group.pending:,} earlier slots have yet to be computed"
    if group.awaited:
        yield f"    awaiting the {group.stage} stage from {_names(group.awaited)}"
    if group.last_abandoned:
        yield f"    the last round was abandoned: {group.last_abandoned}"
    for reason in dict.fromkeys(group.excused.values()):
        names = [device for device, why in group.excused.items() if why == reason]
        yield f"    {_names(names)}: {_printable(reason)}"


def _devices(devices: dict[str, DeviceStatus], now: float) -> Iterator[str]:
    counts = Counter(device.presence for device in devices.values())
    yield "Devices: " + (", ".join(f"{n:,} {presence}" for presence, n in counts.items()) or "none")
    notable = [(n, d) for n, d in sorted(devices.items()) if d.presence != "online" or d.problems]
    shown = notable if len(devices) > _MOST_LINES else sorted(devices.items())
    for name, device in shown[:_MOST_LINES]:
        seen = (
            "never seen"
            if device.last_seen is None
            else f"seen {_span(now - device.last_seen)} ago"
        )
        yield f"  {name}: {device.presence}, {seen}"
        yield from (f"    {_printable(problem)}" for problem in device.problems)
    if len(shown) > _MOST_LINES:
        yield f"  and {len(shown) - _MOST_LINES:,} more need a look; --json lists them all"


def _silent_sensors(config: AggregatorSettings, now: float) -> list[str]:
    """With several shards this needs InfluxDB, without which the rest of the status still holds."""
    with suppress(InputError, OperationError):
        captures = completeness.recent(Archive.of_aggregator(config), now)
        return [f"{each.sensor.name} ({each.signal})" for each in captures if each.silent]
    return []


def _sensors(sick: Sequence[SensorProblem], now: float) -> Iterator[str]:
    if sick:
        yield f"Sensor problems: {len(sick):,}. `fedsense check` has the evidence"
    for found in sick[:_MOST_LINES]:
        yield f"  {found.sensor} ({found.signal}): {found.problem}, for {_span(now - found.since)}"


def _names(names: Sequence[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")


def _printable(text: str) -> str:
    """A device's words, with nothing that a terminal would act on."""
    return "".join(c if c.isprintable() else "?" for c in text)


def _span(seconds: float) -> str:
    for unit, length in (("d", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"
