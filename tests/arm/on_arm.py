"""A real sensor agent and gateway as 64-bit ARM under emulation, with everything else on this
machine. `make test-arm` runs this file, with the interpreter of `make-root` as DEVICE_PYTHON."""

import os
import pickle
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import msgspec
import numpy as np
import pytest
import yaml

from aggregator.training import queries
from fedsense.recovery.solvers import SOLVERS
from fedsense.training.bundle import Bundle
from fedsense.training.network import NeuralNetwork
from fedsense.training.schema import Schema
from sim.training import demo
from tests.edge_agent.sources.deployment import Deployment

HOURS, GAP, ROUNDS = 300, range(200, 212), 4
# Of the largest number in an array. A float32 rounds by 6e-8, and a sum over hundreds of records
# that partly cancel loses several times that. The tests against autograd allow as much.
FLOAT32 = 1e-5


@pytest.fixture
def python():
    return Path(os.environ["DEVICE_PYTHON"]).absolute()


@pytest.fixture
def emulated(python, tmp_path):
    """In place of the `fedsense` command."""
    return python, Path(__file__).with_name("recorded.py"), tmp_path


def calls(folder, name):
    recorded = [pickle.loads(path.read_bytes()) for path in folder.glob(f"{name}-*.pickle")]
    assert {machine for machine, _, _ in recorded} == {"aarch64"}
    return [call[1:] for call in recorded]


def difference(theirs, ours):
    """The largest, over the arrays in a result, as a share of that array's largest number."""
    if isinstance(ours, msgspec.Struct):
        theirs, ours = map(msgspec.structs.astuple, (theirs, ours))
    if isinstance(ours, tuple):
        return max(difference(*pair) for pair in zip(theirs, ours, strict=True))
    if ours is None or np.array_equal(theirs, ours):
        assert np.array_equal(theirs, ours)
        return 0.0
    theirs, ours = np.asarray(theirs, float), np.asarray(ours, float)
    assert np.array_equal(np.isnan(theirs), np.isnan(ours))
    return np.nanmax(np.abs(theirs - ours)) / np.nanmax(np.abs(ours))


def test_a_sensor_agent_learns_the_same_factor(tmp_path, emulated):
    rng, first = np.random.default_rng(0), int(time.time() // 3600) - HOURS - 1
    weather = 80 + 40 * np.sin(np.arange(HOURS) / 7) + rng.normal(0, 2, HOURS).cumsum()
    with ExitStack() as stack:
        city = Deployment(tmp_path, stack)
        for n, name in enumerate(["arm", "a", "b", "c"]):
            bundle = city.enroll(
                name, "--latitude", 40 + n / 100, "--longitude", 116, "--epsilon", 5
            )
            readings = weather * (1 + n / 10) + rng.normal(0, 2, HOURS)
            hours = [hour for hour in range(HOURS) if name != "arm" or hour not in GAP]
            rows = "".join(f"{(first + hour) * 3600},{readings[hour]:.1f}\n" for hour in hours)
            (bundle / "readings.csv").write_text(f"time,pm25\n{rows}")
        city.serve()
        city.agent("arm", emulated)
        city.wait(lambda: city.rows("SELECT 1 FROM observations"), seconds=300)
        for name in "abc":
            city.agent(name)

        def gap_is_filled():
            query = "SELECT value FROM series JOIN sensors ON id = sensor WHERE name = 'arm' "
            query += "AND quality = 'filled' AND time BETWEEN ? AND ? ORDER BY time"
            rows = city.rows(query, (first + GAP[0]) * 3600, (first + GAP[-1]) * 3600)
            return len(rows) == len(GAP) and np.abs(np.ravel(rows) - weather[GAP]).mean() < 5

        city.wait(gap_is_filled, seconds=300)
        city.wait(lambda: list(tmp_path.glob("sensor_step-*.pickle")))
    steps = calls(tmp_path, "sensor_step")
    worst = max(difference(fit, SOLVERS["auto"].sensor_step(*given)) for given, fit in steps)
    print(f"\n{len(steps)} factor steps differ by {worst:.1e} at most")
    assert worst < FLOAT32


def test_a_gateway_trains_in_the_secure_sum_with_the_same_clipped_sums(tmp_path, emulated):
    with ExitStack() as stack:
        city = Deployment(tmp_path, stack)
        job, gateways = demo.prepare(tmp_path, city.home / "state")
        sites = job.sites[:3]
        for name in sites:
            approval = {"bundle": str(job.bundle), "sha256": gateways[name].approved[0].sha256}
            training = {"records": str(gateways[name].records), "approved": [approval]}
            add_training(city.enroll(name, "--gateway") / "agent.yaml", training)
        ours = {"name": "job", "bundle": str(job.bundle), "sites": list(sites), "rounds": ROUNDS}
        add_training(city.home / "aggregator.yaml", [ours | {"quorum": 3, "timeout": 300}])
        slow = city.agent(sites[0], emulated)
        city.wait(lambda: "unreachable" in slow.log.read_text(), seconds=300)
        city.serve()
        city.wait(lambda: "Connected" in slow.log.read_text())
        for name in sites[1:]:
            city.agent(name)
        state = city.home / "state"
        city.wait(lambda: [j for j in queries.jobs(state) if j.state == "finished"], seconds=300)
    assert [each.sites for each in queries.rounds(state, "job")] == [3] * ROUNDS
    network, sums = NeuralNetwork(Bundle.load(job.bundle)), calls(tmp_path, "clipped_sum")
    worst = max(difference(result, network.clipped_sum(*given)) for given, result in sums)
    print(f"\n{len(sums)} clipped sums differ by {worst:.1e} at most")
    assert len(sums) >= ROUNDS
    assert worst < FLOAT32


def add_training(path, training):
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | {"training": training}))


def test_a_convolutional_network_has_the_same_clipped_sum(tmp_path, python):
    from fedsense.training.export import export

    bundle, rng = export("lenet5", Schema((1, 28, 28), tuple("abc"))), np.random.default_rng(0)
    images, labels = rng.random((16, 1, 28, 28), np.float32), rng.integers(3, size=16)
    given = bundle.weights, images, labels, np.full(len(bundle.layers), 0.1)
    code = """
import pickle, sys
from fedsense.training.network import NeuralNetwork
bundle, given = pickle.load(sys.stdin.buffer)
pickle.dump(NeuralNetwork(bundle).clipped_sum(*given), sys.stdout.buffer)
"""
    output = subprocess.check_output([python, "-c", code], input=pickle.dumps((bundle, given)))
    worst = difference(pickle.loads(output), NeuralNetwork(bundle).clipped_sum(*given))
    print(f"\nLeNet-5's clipped sum differs by {worst:.1e}")
    assert worst < FLOAT32
