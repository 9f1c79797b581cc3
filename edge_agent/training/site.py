"""A site's decisions in a study: what it agrees to, at what noise, and within which budget.

The owner's settings decide. A request can ask for more privacy than they do, never less.
"""

import json
import logging
from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from edge_agent.training.budget import Budget, Calibrator, Patients, weakest
from edge_agent.training.datasets import ApprovedModel, Surveyed
from edge_agent.training.ledger import Charge, Ledger, Purpose, spends
from edge_agent.training.settings import GatewaySettings
from fedsense.arrays import Floats, Integers
from fedsense.privacy import accounting_process
from fedsense.privacy.accounting import Spend
from fedsense.privacy.randomness import Randomness
from fedsense.privacy.summation import Refused, Terms
from fedsense.training import (
    calibration,
    evaluation,
    measurement,
    messages,
    noise,
    schedule,
    statistics,
    step,
    tasks,
    thresholds,
)
from fedsense.training.measurement import Vectors
from fedsense.training.messages import Calibrate, Joined, Offer, SiteStatus, Task
from fedsense.training.records import Records
from fedsense.training.study import Delivery, Evaluate, Measured, Survey

log = logging.getLogger(__name__)


class Site:
    """A clinic's part in jobs: its datasets, its budget and what it may run.

    `subjects` are what its owner has approved, by digest. Any thread may replace them whole.

    All methods but `check` must be called from one thread.
    """

    def __init__(
        self,
        name: str,
        settings: GatewaySettings,
        subjects: Mapping[str, ApprovedModel | Surveyed],
        ledger_path: Path | None,
        rng: Randomness,
        calibrate: Calibrator = accounting_process.calibrate,
    ) -> None:
        self.name, self.settings, self.subjects, self.rng = name, settings, subjects, rng
        self._ledger_path, self._calibrate = ledger_path, calibrate

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self._ledger_path)

    def model(self, digest: str) -> ApprovedModel:
        if not isinstance(found := self.subjects.get(digest), ApprovedModel):
            raise Refused(f"this site's owner has not approved the bundle {digest}")
        return found

    def join(self, offer: Offer) -> Joined:
        """Reserve the job within the budget and release noisy counts, or raise `Refused`."""
        budget, _ = self._plan(offer, self._agreed(offer))
        return Joined(self._site_status(offer, budget))

    def check(self, task: Task, terms: Terms | None) -> None:
        """Raise `Refused` unless this site's settings allow the task and any secure sum."""
        offer = task.offer
        bundle = self._agreed(offer).network.bundle
        if (terms and terms.length) != (step.vector_length(bundle) if offer.masked else None):
            raise Refused("the sum is not the one that the job offered")
        balanced = len(bundle.schema.classes) * bundle.schema.has_class_column
        fits = task.weights.shape == bundle.weights.shape and len(task.balance) in (0, balanced)
        if not fits or self.name not in task.assignments:
            raise Refused("the task doesn't fit the bundle, or has no part for this site")
        clips = task.thresholds
        in_range = (clips >= thresholds.SMALLEST) & (clips <= thresholds.LARGEST)
        if clips.shape != (len(bundle.layers),) or not in_range.all():
            raise Refused("the clipping thresholds are out of range")

    def train(self, task: Task, terms: Terms | None) -> tuple[Joined, Floats]:
        """Make a checked task's update, which is in the ledger by the time that it is returned."""
        offer, assignment, own = task.offer, task.assignments[self.name], self.settings
        model = self._agreed(offer)
        budget, plan = self._plan(offer, model)
        deviation = need = assignment.weight * plan.multiplier
        if terms is not None:
            deviation = noise.site_deviation(offer, terms, own.trust, own.colluders, need)
            # Decided before any record is read, so that a refusal says nothing about them.
            if step.largest_entry(assignment, deviation, offer.local_steps) > terms.bound:
                raise Refused("this site's noise doesn't fit within the sum's bound")
        request = messages.digest(
            (plan.terms, replace(task, assignments={}), assignment, deviation)
        )
        # One share of noise must never go into two sums: it would cancel in their difference.
        update = self.ledger.update_for(request) if offer.colluders is None else None
        if update is None:
            if plan.taken + offer.local_steps > plan.allowed:
                raise Refused("this site's privacy budget for the job is spent")
            update = self.update(model, task, deviation)
            self.ledger.spend_steps(plan, offer.local_steps, request, update)
        return Joined(self._site_status(offer, budget), deviation), update

    def update(self, model: ApprovedModel, task: Task, deviation: float) -> Floats:
        assignment = task.assignments[self.name]
        return step.local_update(model.network, model.inputs, task, assignment, deviation, self.rng)

    def calibrate(self, request: Calibrate) -> Joined:
        """Release the summary of a model's scores, or repeat the one that this job has had."""
        offer, model = request.offer, self._agreed(request.offer)
        network, inputs = model.network, model.inputs
        if not offer.calibrated or request.weights.shape != network.bundle.weights.shape:
            raise Refused("the calibration doesn't fit the job")

        def summaries(part: Integers) -> Floats:
            scores = network.scores(request.weights, inputs.batch(part))
            return calibration.summaries(network.bundle.schema, scores, inputs.truth(part))

        budget, _ = self._plan(offer, model)
        summary = self._release(_reserved(budget, offer.job, "calibration"), inputs, summaries)
        return Joined(self._site_status(offer, budget), summary.multiplier, summary.values)

    def survey(self, request: Survey) -> Measured:
        """Release the statistics of the training patients, once for each job."""
        if not isinstance(found := self.subjects.get(request.subject), Surveyed):
            raise Refused("this site's owner has not approved these statistics")
        charge = self._measurement(request, found.patients, "statistics")
        vectors = partial(statistics.vectors, found.schema, found.records)
        return self._release(charge, found.records, vectors)

    def evaluate(self, request: Evaluate) -> Measured:
        """Release how a model does on the held-out patients, once for each job."""
        model, fitted = self.finished(request.model), request.model.calibration
        network, held_out, schema = model.network, model.held_out, model.network.bundle.schema
        if held_out is None or not self.settings.held_out_share(model.dataset):
            raise Refused("this site holds no patients out")
        rising = all((np.diff([-np.inf, *own, np.inf]) > 0).all() for own in request.edges)
        if not rising or len(request.edges) != len(evaluation.choose_edges(schema, (), 0)):
            raise Refused("the evaluation doesn't fit the bundle")

        def vectors(part: Integers) -> Floats:
            scores = network.scores(request.model.weights, held_out.batch(part))
            said = tasks.predictions(schema, fitted.apply(scores) if fitted else scores)
            truth = evaluation.answers(schema, held_out, part)
            return evaluation.vectors(schema, request.edges, said, truth)

        charge = self._measurement(request, model.patients("held-out"), "evaluation")
        return self._release(charge, held_out, vectors)

    def finished(self, delivery: Delivery) -> ApprovedModel:
        """The approved model that a job's final weights are for."""
        model, fitted = self.model(delivery.bundle), delivery.calibration
        bundle = model.network.bundle
        shifts = tasks.outputs(bundle.schema) * (bundle.schema.task != "regression")
        if delivery.weights.shape != bundle.weights.shape or (
            fitted and not 0 < shifts == len(fitted.shifts)
        ):
            raise Refused("the model doesn't fit the bundle")
        return model

    def _agreed(self, offer: Offer) -> ApprovedModel:
        model = self.model(offer.bundle)
        if not offer.masked and not self.settings.allow_unmasked:
            raise Refused(
                "the job shows the aggregator each site's noisy update, and this site's config "
                "doesn't set allow_unmasked"
            )
        return model

    def _budget(self, patients: Patients) -> Budget:
        return Budget(self.ledger, patients, self.settings, self._calibrate)

    def _plan(self, offer: Offer, model: ApprovedModel) -> tuple[Budget, Charge]:
        """The job's steps. The first call reserves the whole job, and makes its counts."""
        budget = self._budget(model.patients("training"))
        terms = messages.digest((offer, budget.epsilon, budget.delta, budget.patients))
        plan = budget.newest(offer.job, "steps")
        if plan is None or plan.terms != terms:
            self._reserve(offer, budget, terms)
        classes = np.arange(len(model.network.bundle.schema.classes))
        self._release(
            _reserved(budget, offer.job, "counts"),
            model.inputs,
            lambda part: np.ones((len(part), 1)),
            lambda part: 1.0 * (model.inputs.labels[part, None] == classes),
        )
        return budget, _reserved(budget, offer.job, "steps")

    def _reserve(self, offer: Offer, budget: Budget, terms: str) -> None:
        """Reserve what a training job has yet to spend."""
        asked, mine = offer.schedule, [c for c in budget.charges() if c.job == offer.job]
        epsilon = min(asked.epsilon, budget.epsilon)
        besides: dict[Purpose, Spend] = {"counts": schedule.counting(epsilon)}
        if offer.calibrated:
            besides["calibration"] = schedule.calibrating(epsilon)
        made = {charge.purpose for charge in mine if charge.taken}
        besides = {purpose: spend for purpose, spend in besides.items() if purpose not in made}
        left = max(0, asked.steps - sum(c.taken for c in mine if c.purpose == "steps"))
        steps = Spend(offer.multiplier, asked.sample_rate, left)
        budget.reserve(offer.job, terms, "steps", steps, besides)
        multiplier = _reserved(budget, offer.job, "steps").multiplier
        log.info(
            "Joined job %r for %d steps at noise multiplier %.3f.", offer.job, left, multiplier
        )

    def _measurement(
        self, request: Survey | Evaluate, patients: Patients, purpose: Purpose
    ) -> Charge:
        budget = self._budget(patients)
        if (charge := budget.newest(request.job, purpose)) is None or not charge.taken:
            budget.reserve(request.job, "", purpose, Spend(request.multiplier))
        return _reserved(budget, request.job, purpose)

    def _release(self, charge: Charge, records: Records, *sums: Vectors) -> Measured:
        """Spend a charge on as many noisy `sums` as it is for, or repeat its answer."""
        if charge.answer is not None:
            values = np.array(json.loads(charge.answer))
        else:
            multiplier = charge.multiplier
            values = np.hstack(
                [measurement.noisy_sum(records, s, multiplier, self.rng) for s in sums]
            )
            self.ledger.spend_whole(charge, values)
        return Measured(values.astype(np.float32), charge.multiplier, charge.unit)

    def _site_status(self, offer: Offer, budget: Budget) -> SiteStatus:
        own, charges = self.settings, budget.charges()
        mine = [charge for charge in charges if charge.job == offer.job]
        plan, counts = (_reserved(budget, offer.job, purpose) for purpose in ("steps", "counts"))
        patients, *classes = json.loads(counts.answer or "")
        pending = (c.multiplier for c in mine if c.purpose == "calibration" and not c.taken)
        return SiteStatus(
            trust=noise.trust_in(offer, own.trust),
            multiplier=plan.multiplier,
            records=patients,
            classes=tuple(classes),
            count_noise=counts.multiplier,
            steps_left=plan.allowed - plan.taken,
            counts=spends(charge for charge in mine if charge.purpose != "steps"),
            steps=spends(charge for charge in mine if charge.purpose == "steps"),
            earlier=spends(charge for charge in charges if charge.job != offer.job),
            min_cohort=own.min_cohort,
            budget=budget.epsilon,
            delta=budget.delta,
            calibration_noise=next(pending, None),
            unit=weakest(mine),
            budget_unit=weakest(charges),
            dataset=budget.patients.dataset,
        )


def _reserved(budget: Budget, job: str, purpose: Purpose) -> Charge:
    if (charge := budget.newest(job, purpose)) is None:
        raise Refused(f"this job has no {purpose} reserved")
    return charge
