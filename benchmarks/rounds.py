"""The bare cost of a round beside Flower's gRPC mode: ten client processes echo 60,000 floats.

Ours are the real agent and aggregator over Mosquitto, with a job that does no training. CPU time is
that of every process, the broker's included, so it means the same on a busy machine.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from edge_agent.agent import Agent
from edge_agent.timekeeper import Timekeeper
from fedsense.config import settings
from fedsense.config.broker_settings import BrokerSettings
from fedsense.privacy.identity import Authority, Identity
from fedsense.privacy.randomness import Randomness
from fedsense.privacy.summation import Terms
from fedsense.protocol.messages import Exchange
from fedsense.protocol.participant import Admission, Contribution
from fedsense.protocol.round import Call
from fedsense.timeline.clock import SYSTEM
from fedsense.transport import daemon
from fedsense.transport.mqtt import MqttNetwork
from sim import servers

CLIENTS, FLOATS, ROUNDS, WARM_UP = 10, 60_000, 200, 20
NAMES = tuple(f"site{number}" for number in range(CLIENTS))


class Echo:
    kind, largest_task = "echo", 4 * FLOATS
    offer, problems = bytes, list

    def admit(self, terms, task):
        if isinstance(terms, Exchange):
            return Admission(2, lambda: Contribution(task))
        return Admission(2, lambda: Contribution(b"", np.frombuffer(task, "<f4")))

    def tick(self):
        return 60


def client(bundle, plain_port):
    from edge_agent.settings import AgentSettings

    config = settings.load(bundle / "agent.yaml", AgentSettings)
    timekeeper = Timekeeper(SYSTEM, "benchmark", trusted=True)
    agent = Agent(config.device, Identity.load(config.identity), timekeeper, Randomness())
    agent.add(Echo())
    daemon.serve(agent, broker_at(config.broker, plain_port), daemon.stop_signal())


def broker_at(broker, plain_port):
    return BrokerSettings(host=servers.LOOPBACK, port=plain_port) if plain_port else broker


def ours(folder, stack, *, tls, masks):
    from aggregator.aggregator import Aggregator
    from aggregator.settings import AggregatorSettings
    from aggregator.store import schema

    def fedsense(*words):
        subprocess.run([sys.executable, "-m", "fedsense", *words], check=True, capture_output=True)

    port, home = servers.free_port(), folder / "deployment"
    folder.chmod(0o711)  # Mosquitto, if started as root, reads its files as another user
    fedsense("init", home, "--host", servers.LOOPBACK, "--port", str(port))
    for name in NAMES:
        fedsense("enroll", name, "--dir", home, "--source", "{type: stdin}")
    command = [servers.find("mosquitto"), "-c", home / "broker" / "mosquitto.conf"]
    secured = servers.Server(command, folder / "broker.log", port)
    broker = stack.enter_context(secured if tls else servers.mosquitto(folder))
    plain_port, clients = 0 if tls else broker.port, []
    for name in NAMES:
        command = [sys.executable, "-m", __spec__.name, home / "bundles" / name, plain_port]
        clients.append(stack.enter_context(servers.Process(command, folder / "clients.log")))
    config = settings.load(home / "aggregator.yaml", AggregatorSettings)
    node = Aggregator(schema.connect(folder), SYSTEM, Authority.load(config.authority), 60)
    network, ends, used = stack.enter_context(MqttNetwork()), [], []
    network.connect(node, broker_at(config.broker, plain_port))
    assert network.run(lambda: all(map(node.fleet.online, NAMES)), 120)

    processes = [psutil.Process(), *(psutil.Process(p.child.pid) for p in (broker, *clients))]

    def call(weights):
        ends.append(time.perf_counter())
        if len(ends) in (WARM_UP + 1, ROUNDS + 1):
            used.append(sum(sum(process.cpu_times()[:2]) for process in processes))
        terms = Exchange(node.rounds.label(), NAMES, CLIENTS)
        if masks:
            terms = Terms(terms.label, NAMES, FLOATS, CLIENTS, bound=2.0, bits=32)
        task = weights.astype("<f4").tobytes()
        node.rounds.open("echo", Call("echo", terms, task, read, average, sys.exit, 60))
        network.wake(node)

    def read(device, release):
        return np.frombuffer(release, "<f4")

    def average(outcome):
        call((outcome.total if masks else sum(outcome.releases.values())) / CLIENTS)

    call(np.random.default_rng(0).random(FLOATS))
    assert network.run(lambda: len(ends) > ROUNDS, 300)
    return ends, used, memory(clients)


def flower(folder, stack):
    python, port = peer_python("flower", "flwr==1.42.0"), servers.free_port()
    script = Path(__file__).parent / "peers" / "flower_round.py"
    os.environ.update(
        FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1", FLWR_LOG_LEVEL="ERROR"
    )
    sizes, log = [port, CLIENTS, FLOATS, ROUNDS, WARM_UP], folder / "server.log"
    server = stack.enter_context(servers.Server([python, script, "server", *sizes], log, port))
    command = [python, script, "client", *sizes]
    clients = [stack.enter_context(servers.Process(command, folder / "clients.log")) for _ in NAMES]
    peak, deadline = 0, time.monotonic() + 300
    while time.monotonic() < deadline and any(each.running for each in (server, *clients)):
        peak = max(peak, memory(clients))
        time.sleep(0.5)
    (ends, own), others = printed(log)[0], printed(folder / "clients.log")
    assert len(others) == CLIENTS
    return ends, np.sum([own, *others], axis=0), peak


def printed(log):
    return [json.loads(line) for line in log.read_text().splitlines() if line[:1] == "["]


def peer_python(name, *packages):
    """The interpreter of an environment of the peer's own, made on first use."""
    python = Path(f".venv-{name}/bin/python").absolute()
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
    return python


def memory(clients):
    sizes = [psutil.Process(c.child.pid).memory_info().rss for c in clients if c.running]
    return median(sizes or [0]) / 2**20


def main():
    print("| | Median round | CPU time a round | RSS of a client |\n|---|---|---|---|")
    for name, contestant in {
        "Flower 1.42, gRPC": flower,
        "fedsense, no masks or TLS": lambda *where: ours(*where, tls=False, masks=False),
        "fedsense, TLS": lambda *where: ours(*where, tls=True, masks=False),
        "fedsense, secure sum and TLS": lambda *where: ours(*where, tls=True, masks=True),
    }.items():
        with TemporaryDirectory() as folder, ExitStack() as stack:
            ends, (before, after), megabytes = contestant(Path(folder), stack)
        wall, cpu = median(np.diff(ends[WARM_UP:])), (after - before) / (ROUNDS - WARM_UP)
        print(
            f"| {name} | {1e3 * wall:.1f} ms | {1e3 * cpu:.1f} ms | {megabytes:.0f} MB |",
            flush=True,
        )


if __name__ == "__main__":
    client(Path(sys.argv[1]), int(sys.argv[2])) if sys.argv[1:] else main()
