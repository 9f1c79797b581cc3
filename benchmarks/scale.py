"""Thousands of live sensors. Each device has its own TLS connection to Mosquitto.

This process is the aggregator; two more run the agents, with their state in memory. The sensors
have logged some hourly history, and all dial at once as the aggregator starts. Between slots the
clocks skip to just before the close.
"""

import argparse
import logging
import multiprocessing
import resource
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from msgspec.structs import replace

from aggregator.assembly import open_aggregator
from aggregator.settings import AggregatorSettings, InfluxSettings
from aggregator.store import outbox
from aggregator.store.influx import Influx
from benchmarks import _fleet
from benchmarks._fleet import NOW
from benchmarks._markdown import begin, show
from edge_agent.settings import AgentSettings
from fedsense.config import settings
from fedsense.transport.mqtt import MqttNetwork
from sim import servers
from sim.network import allow_many_sockets

HOUR, SLOTS, WORKERS, PATIENCE = 3600, 3, 2, 2400
LEAD = 20  # seconds before a slot's close at which its readings come
POLL = 5.0  # seconds between an agent's looks at its source, or thousands would fill a core
RUNS = [(500, 1, 168), (5_000, 1, 168), (5_000, 1_000, 24), (50_000, 1_000, 24)]


class SharedClock:
    def __init__(self, offset):
        self.offset = offset

    def time(self):
        return self.offset.value + time.monotonic()

    monotonic = time  # a skip is time that has passed, and not a clock that was set

    def jump_to(self, when):
        self.offset.value = when - time.monotonic()


def run_agents(fleet, history, home, clock, ready, stop):
    logging.disable(logging.WARNING)
    network, hubs = MqttNetwork(clock), {}
    for name, stations in fleet.items():
        hubs[name] = hub = _fleet.simulate(name, stations, clock, poll=POLL)
        _fleet.feed(hub, stations, NOW - history, NOW)
        hub.job.tick()
        config = settings.load(home / "bundles" / name / "agent.yaml", AgentSettings)
        network.connect(hub.agent, config.broker)
    ready.wait(PATIENCE)
    with network:
        fed, deadline = NOW, time.monotonic() + 2 * PATIENCE
        while not stop.is_set() and time.monotonic() < deadline:
            if clock.time() >= (fed + 1) * HOUR - LEAD:
                for name, hub in hubs.items():
                    _fleet.feed(hub, fleet[name], fed, fed + 1)
                fed += 1
            network.run(lambda: False, 0.2)


def deploy(fleet, folder, stack):
    """Make a deployment, start its servers, and return the aggregator's settings with them."""
    home, port = folder / "city", servers.free_port()
    folder.chmod(0o711)  # Mosquitto, if started as root, reads its files as another user
    rows = "".join(f"{name},{s.latitude},{s.longitude}\n" for name, (s, *_) in fleet.items())
    (folder / "devices.csv").write_text(f"sensor_id,latitude,longitude\n{rows}")
    for words in (
        ["init", home, "--host", servers.LOOPBACK, "--port", port, "--signal", _fleet.SIGNAL],
        ["enroll", "--dir", home, "--stations", folder / "devices.csv"],
    ):
        command = [sys.executable, "-m", "fedsense", *map(str, words)]
        subprocess.run(command, check=True, capture_output=True)
    command = [servers.find("mosquitto"), "-c", home / "broker" / "mosquitto.conf"]
    broker = stack.enter_context(servers.Server(command, folder / "broker.log", port))
    database = stack.enter_context(servers.influxdb(folder))
    influxdb = InfluxSettings(url=f"http://{servers.LOOPBACK}:{database.port}")
    config = settings.load(home / "aggregator.yaml", AggregatorSettings)
    return replace(config, roster=None, influxdb=influxdb), [broker.child.pid, database.child.pid]


def measure(sensors, per_device, history, folder, stack):
    fleet = _fleet.devices(sensors, per_device)
    config, pids = deploy(fleet, folder, stack)
    spawn = multiprocessing.get_context("spawn")
    clock, stop = SharedClock(spawn.Value("d", lock=False)), spawn.Event()
    ready = spawn.Barrier(WORKERS + 1)
    clock.jump_to(NOW * HOUR + 10)
    for number in range(WORKERS):
        share = dict(list(fleet.items())[number::WORKERS])
        arguments = share, history, folder / "city", clock, ready, stop
        (worker := spawn.Process(target=run_agents, args=arguments)).start()
        stack.callback(worker.join)
        pids.append(worker.pid)
    stack.callback(stop.set)
    processes = [psutil.Process(pid) for pid in (None, *pids)]
    influx = stack.enter_context(closing(Influx(config.influxdb)))

    def cpu():
        """Of the aggregator, the broker, InfluxDB and all the agents."""
        seconds = [sum(process.cpu_times()[:2]) for process in processes]
        return np.array([*seconds[:3], sum(seconds[3:])])

    stations = [station for own in fleet.values() for station in own]
    present = sum(np.isfinite(_fleet.readings(s, NOW - 1, NOW + SLOTS)) for s in stations)
    expected = dict(enumerate(present, NOW - 1))
    ready.wait(PATIENCE)
    began, before = time.monotonic(), cpu()
    node, recovery = stack.enter_context(open_aggregator(config, clock))
    node.enrol(_fleet.roster(fleet))
    network = stack.enter_context(MqttNetwork(clock))
    network.connect(node, config.broker)

    def run_until(condition):
        """The looking is not the aggregator's work, so it is kept to a twentieth of the time."""
        deadline = time.monotonic() + PATIENCE
        while True:
            began = time.thread_time()
            if found := condition():
                return found
            network.run(lambda: False, max(0.05, 20 * (time.thread_time() - began)))
            if time.monotonic() > deadline:
                raise TimeoutError(recovery.status()[:3])

    def stored_at(slot):
        """The time, if InfluxDB now has a value for every sensor in this slot and every reading."""
        schedules = [region.schedule for region in recovery.regions.values()]
        if any(s.tracked <= slot or s.stale for s in schedules) or outbox.has_live(node.db):
            return None
        counts = f"SELECT count(value), count(observed) FROM provisional WHERE time = {slot}h"
        now, found = clock.time(), [series["values"][0][1:] for series in influx.query(counts)]
        return now if found == [[sensors, expected[slot]]] else None

    def is_finished():
        """With the owners' fields, the forecasts, the health checks and any refit too."""
        regions = recovery.regions.values()
        is_idle = all(region.idle and not region.has_chores for region in regions)
        return regions and is_idle and not node.outbox_status().depth

    def cold_start():
        run_until(lambda: is_finished() and stored_at(NOW - 1))
        return time.monotonic() - began, cpu() - before

    def live(slot):
        closes = (slot + 1) * HOUR + config.signals[0].grace
        clock.jump_to((slot + 1) * HOUR - LEAD)
        network.wake(node)
        network.run(lambda: False, LEAD + 1)
        before = cpu()
        stored = run_until(lambda: stored_at(slot)) - closes
        run_until(is_finished)
        return stored, clock.time() - closes, *(cpu() - before)

    start, start_cpu = cold_start()
    delays, ends, *costs = np.transpose([live(slot) for slot in range(NOW, NOW + SLOTS)])
    show(
        f"{sensors:,}",
        f"{len(fleet):,}",
        history,
        f"{np.median(delays):.1f} s ({max(delays):.1f})",
        f"{np.median(ends):.1f} s",
        " + ".join(f"{seconds:.2f}" for seconds in np.mean(costs, axis=1)),
        f"{start:.0f} s",
        " + ".join(f"{seconds:.0f}" for seconds in start_cpu),
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sensors", type=int, help="one run, of at most 100,000")
    parser.add_argument("--per-device", type=int, default=1)
    parser.add_argument("--history", type=int, default=168, help="in slots")
    args = parser.parse_args()
    if args.sensors:
        allow_many_sockets()
        with TemporaryDirectory() as folder, ExitStack() as stack:
            measure(min(args.sensors, 100_000), args.per_device, args.history, Path(folder), stack)
        return
    print("CPU seconds are the aggregator's + the broker's + InfluxDB's + all the agents'.")
    slot = "Grace to InfluxDB, median (worst)", "All done", "CPU per slot"
    begin("Sensors", "Devices", "History", *slot, "Cold start", "Its CPU", "Aggregator's peak RSS")
    for run in RUNS:  # each in a new process, for its own peak
        flags = "--sensors {} --per-device {} --history {}".format(*run).split()
        subprocess.run([sys.executable, "-m", "benchmarks.scale", *flags], check=True)


if __name__ == "__main__":
    main()
