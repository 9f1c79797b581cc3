"""What the aggregator and the sites say to each other in a training job.

The aggregator makes an `Offer`, and each site replies with its `SiteStatus` or declines. Then each
round is a `Task`, and each chosen site replies with its update. Last comes `Calibrate`. Apart from
the noisy counts, updates and summary, nothing in a reply depends on a site's records.
"""

import hashlib
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from fedsense.arrays import Floats
from fedsense.privacy.accounting import Delta, Epsilon, Multiplier, Spend
from fedsense.protocol import codec
from fedsense.training.schedule import Schedule
from fedsense.training.schema import Unit

KIND = "training"
SMALLEST_WEIGHT = 1e-3
DEFAULT_DATASET = "default"

Trust = Literal["nobody", "peers", "aggregator"]
"""Whom a site relies on for its base noise."""

JobId = Annotated[str, Meta(max_length=200)]  # unique to one run of a job
Digest = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
DatasetName = Annotated[str, Meta(pattern=r"\A\w[\w.-]{0,63}\Z")]
Share = Annotated[float, Meta(gt=0, le=1)]
Count = Annotated[float, Meta(ge=-1e9, le=1e9)]  # noisy
Spends = Annotated[tuple[Spend, ...], Meta(max_length=1000)]


class Offer(Struct, frozen=True, tag=True):
    """The terms of a whole job."""

    job: JobId
    bundle: Digest
    schedule: Schedule
    multiplier: Multiplier
    masked: bool
    local_steps: Annotated[int, Meta(ge=1, le=1000)] = 1
    proximal: Annotated[float, Meta(ge=0, le=1)] = 0.0
    colluders: Annotated[int, Meta(ge=0)] | None = None  # stated where the noise is shared
    calibrated: bool = False  # whether the job ends with `Calibrate`


class Assignment(Struct, frozen=True):
    """One site's part in a round."""

    weight: Annotated[float, Meta(ge=SMALLEST_WEIGHT, le=1)]  # multiplies its update
    radius: Annotated[float, Meta(gt=0, le=1e12)]  # bounds the norm of each step's sum
    step_size: Annotated[float, Meta(gt=0, le=1e6)]  # between its local steps


class Task(Struct, frozen=True, tag=True):
    offer: Offer
    round: int
    weights: NDArray[np.float32]
    thresholds: Floats
    assignments: dict[str, Assignment]
    balance: tuple[Share, ...] = ()  # of the sample rate, for each class; none leaves it whole


class Calibrate(Struct, frozen=True, tag=True):
    """Asks for the summary of the finished model's scores. A site gives one for each job."""

    offer: Offer
    weights: NDArray[np.float32]


class SiteStatus(Struct, frozen=True):
    """The terms on which a site takes part, and what it has spent."""

    trust: Trust
    multiplier: Multiplier  # the offer's, or more where the site's own budget calls for more
    records: Count  # one for each patient
    classes: tuple[Count, ...]  # its patients in each
    count_noise: Multiplier
    steps_left: Annotated[int, Meta(ge=0)]
    counts: Spends  # this job's counts and, once it is made, its calibration
    steps: Spends  # of this job
    earlier: Spends  # all that other jobs cost
    min_cohort: int
    budget: Epsilon
    delta: Delta
    calibration_noise: Multiplier | None = None  # while that is still to be made
    unit: Unit = "record"  # of this job
    budget_unit: Unit = "record"  # of all jobs together
    dataset: DatasetName = DEFAULT_DATASET


class Joined(Struct, frozen=True, tag=True):
    site_status: SiteStatus
    deviation: Annotated[float, Meta(ge=0, le=1e6)] = 0.0  # of the noise it added in each step
    update: NDArray[np.float32] | None = None  # where the job is unmasked; or the summary


class Declined(Struct, frozen=True, tag=True):
    reason: Annotated[str, Meta(max_length=500)]


Reply = Joined | Declined


def digest(value: object) -> str:
    return hashlib.sha256(codec.encode(value)).hexdigest()
