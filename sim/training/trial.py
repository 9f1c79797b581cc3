"""One simulated job from start to end, and how its model scores."""

import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

from aggregator.training import queries
from aggregator.training.learner import all_scores
from aggregator.training.materials import Materials
from aggregator.training.settings import JobSettings
from aggregator.training.state import RoundRecord
from fedsense.training.records import Records
from sim.network import open_transport
from sim.training.baselines import MODES
from sim.training.federation import Clinic, open_federation
from sim.training.metrics import Metrics, measure


class Trial(NamedTuple):
    metrics: Metrics
    rounds: list[RoundRecord]
    model: bytes  # plain ONNX
    epsilon: float | None  # the worst site's, or None where there is no guarantee


def run(
    settings: JobSettings,
    materials: Materials,
    clinics: Sequence[Clinic],
    test: Records,
    seed: int,
    mode: str = "aldp",
    transport: str = "memory",
    on_round: Callable[[int], None] = lambda _: None,
) -> Trial:
    with tempfile.TemporaryDirectory(prefix="fedsense-") as scratch:
        folder = Path(scratch)
        with (
            open_transport(transport, folder, time.time()) as link,
            open_federation(
                settings, materials, clinics, link, folder, seed, MODES[mode]
            ) as federation,
        ):
            federation.run(on_round)
        learner = federation.learner
        scores = all_scores(materials.network, learner.progress.average, test)
        if calibration := learner.record.calibration:
            scores = calibration.apply(scores)
        rounds = queries.rounds(folder, settings.name)
        return Trial(measure(scores, test.labels), rounds, learner.model(), learner.worst_epsilon())


def summary(trials: Sequence[Trial]) -> dict[str, Any]:
    """Each metric's mean over the trials, and under `spread` its standard deviation."""
    result: dict[str, Any] = {"spread": {}}
    for name in Metrics._fields:
        values = [getattr(trial.metrics, name) for trial in trials]
        result[name] = None if None in values else fmean(values)
        if None not in values and len(values) > 1:
            result["spread"][name] = stdev(values)
    epsilons = [trial.epsilon for trial in trials if trial.epsilon is not None]
    result["epsilon"] = max(epsilons) if len(epsilons) == len(trials) else None
    result["rounds"] = min(len(trial.rounds) for trial in trials)
    return result
