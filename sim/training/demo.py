"""A small, slow training job for the demo, on synthetic records. It needs no download and no torch.

demo.bundle is a logistic model, made by

    fedsense model export logistic -o sim/training/demo.bundle --classes healthy,at-risk \\
        --column age=20..90 --column pressure=90..190 --column glucose=3..13 --column smoker=no,yes
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from aggregator.training import scores
from aggregator.training.settings import JobSettings
from edge_agent.training.settings import Approval, GatewaySettings
from fedsense.training.bundle import Bundle

BUNDLE = Path(__file__).with_name("demo.bundle")

_CLINICS = {  # records, compliance score
    "city-hospital": (2400, 1.0),
    "north-clinic": (1800, 0.85),
    "south-clinic": (1500, 0.6),
    "village-practice": (900, 0.35),
}


class DemoJob(NamedTuple):
    job: JobSettings
    gateways: dict[str, GatewaySettings]  # by device name


def prepare(folder: Path, aggregator_state: Path, pause: float = 2.0) -> DemoJob:
    """Write the clinics' records in `folder` and score them. A round runs each `pause` seconds."""
    folder.mkdir(parents=True, exist_ok=True)
    rng, approved = np.random.default_rng(0), (Approval(BUNDLE, Bundle.load(BUNDLE).digest),)
    gateways = {}
    for name, (count, score) in _CLINICS.items():
        gateways[name] = GatewaySettings(
            write_patients(folder / f"{name}.csv", count, rng), approved
        )
        scores.record(aggregator_state, name, score, by="demo")
    validation = write_patients(folder / "validation.csv", 1000, rng)
    job = JobSettings(
        "synthetic-patients", BUNDLE, tuple(_CLINICS), pause=pause, validation=validation
    )
    return DemoJob(job, gateways)


def write_patients(path: Path, count: int, rng: np.random.Generator) -> Path:
    """A table of made-up patients, whose risk rises with each column."""
    age, pressure, glucose = risk_factors = rng.normal(size=(3, count)).clip(-2.5, 2.5)
    smoker = rng.random(count) < 0.3
    at_risk = rng.random(count) < expit(np.array([2.0, 1.5, 2.5]) @ risk_factors + 2 * smoker - 0.6)
    columns = 55 + 14 * age, 140 + 20 * pressure, 8 + 2 * glucose, smoker, at_risk
    rows = [
        f"{a:.0f},{p:.0f},{g:.1f},{'yes' if s else 'no'},{'at-risk' if r else 'healthy'}\n"
        for a, p, g, s, r in zip(*columns, strict=True)
    ]
    path.write_text("".join(["age,pressure,glucose,smoker,label\n", *rows]))
    return path
