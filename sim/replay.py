"""Replays a dataset through real agents and a real aggregator, and scores the hidden cells."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedsense.arrays import Floats
from fedsense.errors import OperationError
from fedsense.recovery.solver import Estimate
from fedsense.timeline.window import Window
from sim.datasets import Dataset
from sim.network import open_transport
from sim.testbed import Options, Testbed, open_testbed

Progress = Callable[[int], None]
"""Is told the rounds, or in a live replay the slots, done so far."""


class Replay(NamedTuple):
    """The views are (sensors, slots). `rounds` is the most that any region took."""

    owner: Estimate
    operator: Estimate
    provisional: Estimate | None
    period: int
    """The slots that each of the operator's values is the mean of."""
    rounds: int
    seconds: float
    bytes_per_sensor: int
    bytes_to_sensor: int


def replay(
    dataset: Dataset,
    given: Floats,
    options: Options,
    folder: Path,
    *,
    transport: str = "mqtt",
    live: bool = False,
    progress: Progress = lambda _: None,
) -> Replay:
    """Recover `given` as the devices' history or, if `live`, slot by slot from a cold start."""
    window, began = dataset.window, time.monotonic()
    with (
        open_transport(transport, folder, dataset.step.start(window.start)) as wiring,
        open_testbed(dataset, options, wiring, folder) as testbed,
    ):
        provisional = None
        if live:
            provisional = _stream(testbed, given, progress)
        else:
            testbed.feed(window.start, given)
        testbed.close_slot(testbed.last_slot, lambda: None if live else progress(_rounds(testbed)))
        testbed.flush()
        owner, operator = testbed.owner_view(window), testbed.stored_series(given)
        _drain(testbed)
        links = [sensor.agent.link for sensor in testbed.sensors]
        up, down = np.mean([(link.bytes_sent, link.bytes_received) for link in links], axis=0)
        seconds = time.monotonic() - began
        counts = testbed.period, _rounds(testbed)
        return Replay(owner, operator, provisional, *counts, seconds, round(up), round(down))


def _rounds(testbed: Testbed) -> int:
    return max(group.rounds for group in testbed.groups)


def _stream(testbed: Testbed, given: Floats, progress: Progress) -> Estimate:
    """Close the slots one by one, and return the first value that each was given."""
    window = testbed.dataset.window
    first_values = np.empty((3, *given.shape))
    for offset, slot in enumerate(range(window.start, window.stop)):
        column = slice(offset, offset + 1)
        testbed.feed(slot, given[:, column])
        testbed.close_slot(slot)
        first_values[:, :, column] = testbed.operator_view(Window(slot, 1, window.step_seconds))
        progress(offset + 1)
    return Estimate(*first_values)


def _drain(testbed: Testbed) -> None:
    """Wait until InfluxDB, if there is one, has every point."""
    while (outbox := testbed.aggregator.node.outbox_status()) and outbox.depth:
        if outbox.error:
            raise OperationError(outbox.error)
        time.sleep(0.05)
    if outbox and outbox.rejected:
        raise OperationError(f"InfluxDB rejected {outbox.rejected} points")
