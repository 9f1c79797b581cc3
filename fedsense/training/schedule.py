"""What a job will ask of each site's patients, and the noise that keeps that within its epsilon."""

from typing import Annotated

from msgspec import Meta, Struct

from fedsense.errors import InputError
from fedsense.privacy import accounting
from fedsense.privacy.accounting import MOST_STEPS, Delta, Epsilon, SampleRate, Spend

EPSILON = 3.0
DELTA = 1e-5
SAMPLE_RATE = 0.25  # with the next, 40 epochs; both were chosen on validation records
STEPS = 160
HELD_OUT = 0.1  # of a dataset's patients: enough to show a site of 1,000 whose labels are flipped


class Schedule(Struct, frozen=True):
    """Noisy counts, at most `steps` noisy sums over samples of patients, and a calibration."""

    epsilon: Epsilon = EPSILON
    delta: Delta = DELTA
    sample_rate: SampleRate = SAMPLE_RATE
    steps: Annotated[int, Meta(ge=1, le=MOST_STEPS)] = STEPS

    def base_multiplier(self, *, calibrated: bool = True) -> float:
        """The least noise multiplier at which the whole schedule costs `epsilon`."""
        besides = counting(self.epsilon), *[calibrating(self.epsilon)] * calibrated
        multiplier = accounting.calibrate(
            self.epsilon, self.delta, self.sample_rate, self.steps, besides
        )
        if multiplier is None:
            raise InputError(f"no noise fits {self.steps} steps into epsilon {self.epsilon}")
        return multiplier


def counting(epsilon: float) -> Spend:
    """Counting a site's patients, in all and by class. At epsilon 3 each count has noise of 30."""
    return Spend(90 / epsilon, steps=2)


def calibrating(epsilon: float) -> Spend:
    """The summary of the finished model's scores. It costs the steps about 3% more noise."""
    return Spend(18 / epsilon)
