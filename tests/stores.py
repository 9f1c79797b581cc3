"""Stores written directly, for the tests and the benchmark of what reads them."""

import math
import time
from contextlib import closing

import numpy as np

from aggregator import status
from aggregator.settings import AggregatorSettings, ConsoleSettings
from aggregator.store import forecasts, outbox, schema
from fedsense.config.broker_settings import BrokerSettings
from fedsense.readings.stations import Station
from fedsense.recovery.solver import Estimate
from fedsense.storage.database import transaction
from fedsense.timeline.slots import Step
from sim.servers import free_port

HOSTILE = ["<img src=x onerror=alert(1)>", 'a"; DROP', "=1+1", "it's, 东四\\ $$x$$"]
READ, ADMIN = "read-token-for-tests", "admin-token-for-tests"
NEW_YEAR = 1_704_067_200  # 2024


def write(
    folder,
    stations,
    values,
    signal="pm25",
    step="1h",
    start=NEW_YEAR,
    reported=None,
    provisional=2,
    live=False,
):
    """Store `values` (sensors, slots) plus or minus 2, but for NaNs. The last two are provisional.

    New sensors take turns in regions 0 and 1. A reported slot is observed as its value plus 1.
    """
    folder.mkdir(exist_ok=True)
    step, slots = Step(step), values.shape[1]
    times = [step.start(step.slot(start) + n) for n in range(slots)]
    reported = np.ones(values.shape, bool) if reported is None else reported
    with closing(schema.connect(folder)) as db, transaction(db):
        db.execute(
            "INSERT OR IGNORE INTO signals (name, unit, step) VALUES (?, 'µg/m³', ?)",
            (signal, str(step)),
        )
        for row, station in enumerate(stations):
            sensor = add_sensor(db, signal, station, row % 2)
            cells = zip(times, values[row].tolist(), reported[row].tolist(), strict=True)
            db.executemany(
                "REPLACE INTO series (sensor, time, value, low, high, reported, quality, observed, "
                "final) VALUES (?1, ?2, ?3, ?3 - 2, ?3 + 2, ?4, iif(?4, 'privatised', 'filled'), "
                "iif(?4, ?3 + 1, NULL), ?5)",
                (
                    (sensor, time, value, flag, number < slots - provisional)
                    for number, (time, value, flag) in enumerate(cells)
                    if not math.isnan(value)
                ),
            )
            outbox.post(db, sensor, times[0], times[-1], live=live)


def write_forecast(folder, slot, values, step="1h"):
    """A forecast (sensors, slots) for every sensor, minus 10 and plus 20, from a `slot` of 2024."""
    with closing(schema.connect(folder)) as db, transaction(db):
        sensors = [sensor for (sensor,) in db.execute("SELECT id FROM sensors ORDER BY id")]
        estimate = Estimate(values, values - 10, values + 20)
        forecasts.write(db, sensors, Step(step), Step(step).slot(NEW_YEAR) + slot, estimate)


def add_sensor(db, signal, station, region):
    db.execute(
        "INSERT OR IGNORE INTO sensors (signal, name, device, region, latitude, longitude, active) "
        "VALUES (?1, ?2, ?2, ?3, ?4, ?5, 1)",
        (signal, station.sensor, region, station.latitude, station.longitude),
    )
    find = "SELECT id FROM sensors WHERE signal = ? AND name = ?"
    return db.execute(find, (signal, station.sensor)).fetchone()[0]


def execute(folder, sql, *parameters):
    with closing(schema.connect(folder)) as db:
        return db.execute(sql, parameters).fetchall()


def write_status(folder, presences, shard=0):
    devices = {name: status.DeviceStatus(p, time.time(), ()) for name, p in presences.items()}
    with closing(schema.connect(folder)) as db:
        said = status.ShardStatus(shard, time.time(), True, True, devices, [], {}, None)
        status.write(db, shard, *status.encode(said))


def town(folder, slots=200):
    """Six sensors, four with hostile names. Returns their stations and values."""
    names = sorted([*HOSTILE, "001001", "park"])
    stations = [Station(name, 40 + n % 3 / 10, 116 + n / 10) for n, name in enumerate(names)]
    rng = np.random.default_rng(0)
    values = 50 + rng.normal(size=(len(names), slots)).cumsum(axis=1)
    write(folder, stations, values, reported=rng.random(values.shape) < 0.8)
    write_status(folder, dict.fromkeys(names, "online") | {"park": "silent"})
    return stations, values


def console_settings(folder):
    (folder / "read.token").write_text(f"{READ}\n")
    (folder / "admin.token").write_text(f"{ADMIN}\n")
    return ConsoleSettings(
        port=free_port(),
        read_token_file=folder / "read.token",
        admin_token_file=folder / "admin.token",
    )


def settings(folder):
    """Of an aggregator whose state and tokens are in `folder`."""
    return AggregatorSettings(
        state=folder, broker=BrokerSettings(), secure_sum=False, console=console_settings(folder)
    )


def url(settings):
    return f"http://127.0.0.1:{settings.console.port}"
