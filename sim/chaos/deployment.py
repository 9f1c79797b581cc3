"""The programs of a chaos run and their files. A device and its one sensor share a name."""

import sys
from pathlib import Path
from typing import NamedTuple

import yaml

from fedsense.privacy.identity import Issuer
from fedsense.privacy.randomness import Randomness
from sim.servers import LOOPBACK, Process

AGGREGATOR = "aggregator"


class ChaosDevice(NamedTuple):
    duration: str | None
    """Of the change that its noise hides. A public node has none."""
    fragile: bool
    """Whether its journal gets damaged. The others always hold a copy of every observation."""


NODES = {
    "node0": ChaosDevice("1s", fragile=False),
    "node1": ChaosDevice("3s", fragile=False),
    "node2": ChaosDevice(None, fragile=False),
    "node3": ChaosDevice("1s", fragile=True),
    "node4": ChaosDevice("3s", fragile=True),
    "node5": ChaosDevice(None, fragile=True),
}


def state(folder: Path, name: str) -> Path:
    return folder / name / "state"


def readings_file(folder: Path, name: str) -> Path:
    return folder / name / "readings.csv"


def deploy(folder: Path, mqtt_port: int, influx_url: str) -> dict[str, Process]:
    """Write each program's files, and return it, not yet started. Slots last a second."""
    issuer, broker = Issuer.generate(Randomness()), {"host": LOOPBACK, "port": mqtt_port}

    def program(name: str, command: str, config: dict[str, object]) -> Process:
        path = folder / name / "config.yaml"
        path.parent.mkdir()
        path.write_text(yaml.safe_dump({"state": "state", "broker": broker} | config))
        words = [sys.executable, "-m", "fedsense", command, "-c", str(path)]
        return Process(words, folder / f"{name}.log")

    signal = {"name": "pm25", "step": "1s", "lag": 3, "grace": 0.1}
    config = {"timeout": 1.0, "signals": [signal], "influxdb": {"url": influx_url}}
    programs = {AGGREGATOR: program(AGGREGATOR, "aggregator", config)}
    for number, (name, node) in enumerate(NODES.items()):
        sensor: dict[str, object] = {"id": name, "signal": "pm25", "step": "1s"}
        sensor |= {"latitude": 40 + number / 50, "longitude": 116.0}
        sensor |= {"source": {"type": "csv", "path": "readings.csv"}}
        sensor |= {"duration": node.duration} if node.duration else {"noise": False}
        config = {"device": name, "identity": "identity.json", "sensors": [sensor]}
        programs[name] = program(name, "agent", config)
        issuer.issue(name, Randomness()).save(folder / name / "identity.json")
        readings_file(folder, name).write_text("time,value\n")
    return programs
