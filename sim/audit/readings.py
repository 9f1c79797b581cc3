"""Runs a sensor network, rebuilds its readings from the traffic alone, and scores the attempt."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from aggregator.recovery.schedule import FIT_WINDOW
from edge_agent.recovery.journal import Journal
from fedsense.arrays import Floats
from sim.audit.traffic import Listener, tapped
from sim.datasets import Dataset
from sim.testbed import Options, Testbed, open_testbed

EXACT = 1 / 20
"""A value is recovered exactly if it is nearer than this many excursions: 0.5 ug/m3 of PM2.5."""

Progress = Callable[[str], None]
"""Is told what is being done."""


class Audit(NamedTuple):
    """Arrays are (sensors, slots). The first two are the truth, kept only for scoring."""

    readings: Floats
    """What the sensors held, NaN in gaps."""
    values: Floats
    """The same, as the sensors privatised them."""
    heard: Floats
    """The values as they were read from the traffic."""
    rebuilt: Floats
    """The best guess at the readings. With noise, that is the stored series, in which the
    aggregator has taken off as much of it as the other sensors and slots let it."""
    tolerance: float
    owner: Floats | None = None
    """What the devices stored for their owners, if the run went that far."""

    def score(self, guess: Floats, truth: Floats | None = None) -> dict[str, float]:
        """Over all the readings held. One with no guess is not exact, and is left out of `mae`."""
        truth = self.readings if truth is None else truth
        errors = np.abs(guess - truth)[np.isfinite(self.readings)]
        return {
            "exact_share": float((errors < self.tolerance).mean()),
            "mae": float(np.nanmean(errors)),
        }


def audit_readings(
    dataset: Dataset,
    given: Floats,
    options: Options,
    *,
    live: bool = False,
    progress: Progress = lambda _: None,
) -> Audit:
    """Audit `given` as the devices' history, or `live` from a cold start."""
    window = dataset.window
    with _tapped(dataset, options) as (testbed, listener):
        for offset, column in enumerate(given.T if live else ()):
            progress(f"slot {offset + 1} of {window.slots}")
            testbed.feed(window.start + offset, column[:, None])
            testbed.close_slot(window.start + offset)
        if not live:
            testbed.feed(window.start, given)
        testbed.close_slot(testbed.last_slot, lambda: progress(testbed.groups[0].activity))
        testbed.flush()
        stored, heard = testbed.stored_series(given).value, listener.values
        best = stored if options.noise else np.where(np.isnan(heard), stored, heard)
        audit = _audit(testbed, given, heard, best)
        return audit._replace(owner=testbed.owner_view(window).value)


def audit_unprotected(dataset: Dataset, given: Floats, options: Options) -> Audit:
    """The control: the same listener, on sensors that add no noise. It must get every reading."""
    with _tapped(dataset, replace(options, noise=False)) as (testbed, listener):
        _send_history(testbed, given)
        return _audit(testbed, given, listener.values, listener.values)


def audit_gradients(dataset: Dataset, given: Floats) -> Audit:
    """The paper's method, which adds no noise: what one round of its gradients gives away, to a
    listener who ignores the updates. It is of the last slots, as many as a live model learns from.
    """
    given = given[:, -FIT_WINDOW:]
    dataset = replace(dataset, start=dataset.window.stop - given.shape[1], readings=given)
    with _tapped(dataset, Options("gradient", noise=False)) as (testbed, listener):
        _send_history(testbed, given)
        silent, guess = np.isnan(given).all(axis=1), listener.from_gradients
        testbed.run(lambda: (silent == np.isnan(guess).all(axis=1)).all())
        return _audit(testbed, given, guess, guess)


@contextmanager
def _tapped(dataset: Dataset, options: Options) -> Iterator[tuple[Testbed, Listener]]:
    listener = Listener(dataset.stations, dataset.window)
    transport = tapped(dataset.step.start(dataset.start), listener.hear)
    with (
        TemporaryDirectory() as folder,
        open_testbed(dataset, options, transport, Path(folder)) as testbed,
    ):
        yield testbed, listener


def _send_history(testbed: Testbed, given: Floats) -> None:
    testbed.feed(testbed.dataset.start, given)
    testbed.publish(testbed.last_slot)


def _audit(testbed: Testbed, given: Floats, heard: Floats, rebuilt: Floats) -> Audit:
    dataset, window = testbed.dataset, testbed.dataset.window
    journals = (
        Journal(sensor.db, dataset.signal, station.sensor, str(dataset.step))
        for sensor, station in zip(testbed.sensors, dataset.stations, strict=True)
    )
    values = np.array([journal.values(window.start, window.stop)[0] for journal in journals])
    return Audit(given, values, heard, rebuilt, EXACT * dataset.excursion)
