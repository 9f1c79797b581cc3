"""The signals and sensors that the store knows. Every shard has all of them."""

import sqlite3
from collections.abc import Collection, Iterable
from difflib import get_close_matches

from msgspec import Struct

from fedsense.errors import InputError
from fedsense.readings.signals import Kind, kind_named


class Signal(Struct, frozen=True):
    """A stored signal, as readers see it.

    `first` and `last` are the starts of its oldest and newest slots, once it has any.
    """

    name: str
    unit: str
    step: str
    sensors: int
    first: int | None = None
    last: int | None = None
    kind: Kind = "level"


class StoredSensor(Struct, frozen=True):
    """One that is not `active` has left the network, and keeps its series."""

    id: int
    name: str
    device: str
    region: int
    latitude: float | None
    longitude: float | None
    active: bool


def signals(db: sqlite3.Connection) -> dict[str, Signal]:
    rows = db.execute(
        "SELECT name, unit, step, (SELECT count(*) FROM sensors WHERE signal = signals.name), "
        "kind FROM signals ORDER BY name"
    )
    return {
        name: Signal(name, unit, step, count, kind=kind or kind_named(name) or "level")
        for name, unit, step, count, kind in rows
    }


def signal(db: sqlite3.Connection, name: str | None) -> Signal:
    """The signal called `name`, which may be left out where there is only one."""
    known = signals(db)
    if name is not None:
        return known[_spelling(name, known, "signal")]
    # A name such as `pm25:withheld` is a companion of `pm25`, and is read only when asked for.
    main = [s for s in known.values() if s.name.rpartition(":")[0] not in known]
    if len(main) != 1:
        raise InputError(f"name a signal. The store has: {', '.join(known) or 'none'}")
    return main[0]


def sensors(
    db: sqlite3.Connection, signal: str, names: Iterable[str] = (), regions: Collection[int] = ()
) -> list[StoredSensor]:
    """A signal's sensors in order of name, or those with one of `names` in one of `regions`."""
    rows = db.execute(
        "SELECT id, name, device, region, latitude, longitude, active FROM sensors "
        "WHERE signal = ? ORDER BY name",
        (signal,),
    )
    known = {row[1]: row for row in rows}
    wanted = {_spelling(name, known, f"sensor of {signal} called") for name in names} or known
    if absent := set(regions) - (numbers := {row[3] for row in known.values()}):
        listed = ", ".join(map(str, sorted(numbers))) or "none"
        raise InputError(f"{signal} has no region {min(absent)}. Its regions are: {listed}")
    return [
        StoredSensor(row[0], row[1], row[2], row[3], row[4], row[5], bool(row[6]))
        for name, row in known.items()
        if name in wanted and (not regions or row[3] in regions)
    ]


def _spelling(written: str, known: Collection[str], what: str) -> str:
    if written in known:
        return written
    alike = [name for name in known if name.casefold() == written.strip().casefold()]
    if len(alike) == 1:
        return alike[0]
    hint = get_close_matches(written[:128], known, 3) or list(known)[:3]
    raise InputError(f"there is no {what} {written!r}. Try: {', '.join(hint) or 'nothing yet'}")
