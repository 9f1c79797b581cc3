"""A store whose values reach the present, and a stand-in for the aggregator's status."""

import threading
import time
from contextlib import closing, contextmanager

import numpy as np

from aggregator import status
from aggregator.status import DeviceStatus, GroupStatus, ShardStatus
from aggregator.store import forecasts, schema
from fedsense.readings.stations import Station
from fedsense.recovery.solver import Estimate
from fedsense.timeline.slots import HOUR
from tests import stores

DAYS = 370
NAMES = ["North-East Park", "north", "ÉCOLE", "harbour", "mill", *stores.HOSTILE]
UNPLACED = "van"


def write_town(folder):
    """pm25 has a year at ten sensors, one with no position. No sensor of sound has a position.

    harbour is public, north has lately had a gap and then a code, and mill has a forecast.
    The region of so2 was cut off 12 hours ago, and its "stack 0" has never reported.
    Returns the newest slot's time, and pm25's values by name.
    """
    last, slots = int(time.time()) // 3600 * 3600 - 3600, 24 * DAYS
    stations = [Station(n, 51 + i // 3 / 20, 3.7 + i % 3 / 10) for i, n in enumerate(NAMES)]
    stations.append(Station(UNPLACED))
    hours, rng = np.arange(slots), np.random.default_rng(0)
    values = 40 + 15 * np.sin(hours / 4) + 3 * np.arange(10)[:, None] + rng.random((10, slots))
    reported = np.ones(values.shape, bool)
    reported[1, -30:-20] = False
    stores.write(folder, stations, values, start=last - 3600 * (slots - 1), reported=reported)
    lamps = [Station(f"lamp {n}") for n in range(3)]
    stores.write(folder, lamps, values[:3, -48:], "sound", start=last - 3600 * 47)
    stacks = [Station(f"stack {n}", 52 + n // 3 / 10, 4 + n % 3 / 10) for n in range(6)]
    heard = np.repeat(np.arange(6)[:, None] > 0, 36, axis=1)
    stores.write(folder, stacks, 30.0 + 0 * heard, "so2", start=last - 3600 * 47, reported=heard)
    of = "sensor IN (SELECT id FROM sensors WHERE name = ?)"
    exact = "quality = 'measured', observed = value, low = value, high = value"
    stores.execute(folder, f"UPDATE series SET {exact} WHERE {of}", "harbour")
    stores.execute(folder, f"UPDATE series SET low = 10, high = 50 WHERE {of}", "stack 0")
    code = "quality = 'suspect', observed = 9999"
    stores.execute(folder, f"UPDATE series SET {code} WHERE {of} AND time > ?", "north", last - 1e4)
    with closing(schema.connect(folder)) as db:
        ahead, mill = np.full((1, 24), 60.0), stores.add_sensor(db, "pm25", stations[4], 0)
        forecasts.write(db, [mill], HOUR, last // 3600 + 1, Estimate(ahead, ahead - 9, ahead + 9))
    return last, {station.sensor: row for station, row in zip(stations, values, strict=True)}


class Heartbeat:
    """Writes a status twice a second. Its `devices` start online, and `changes` are the shard's."""

    def __init__(self, folder, names, regions=("pm25/0", "pm25/1")):
        self._folder, self._names, self._regions = folder, names, regions
        self.reset()

    def reset(self):
        self.devices = dict.fromkeys(self._names, DeviceStatus("online", 0, ()))
        self.changes = {}

    def beat(self):
        now = time.time()
        devices = {
            name: DeviceStatus(d.presence, now - n * now % 2, d.problems) if d.last_seen == 0 else d
            for n, (name, d) in enumerate(list(self.devices.items()))
        }
        groups = [GroupStatus(kind="recovery", name=name, lag=0) for name in self._regions]
        usual = {"time": now, "running": True, "connected": True, "groups": groups, "outbox": None}
        with closing(schema.connect(self._folder)) as db:
            shard = ShardStatus(0, devices=devices, dropped={}, **usual | self.changes)
            status.write(db, 0, *status.encode(shard))

    @contextmanager
    def beating(self):
        stopped = threading.Event()

        def run():
            while not stopped.wait(0.5):
                self.beat()

        self.beat()
        (thread := threading.Thread(target=run)).start()
        try:
            yield self
        finally:
            stopped.set()
            thread.join()
