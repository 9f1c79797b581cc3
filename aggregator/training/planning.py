"""Turning what a user asks for into a job in the queue."""

import sqlite3
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from aggregator.training import state, submissions
from aggregator.training.settings import JobSettings, MeasurementSettings
from aggregator.training.state import JobRecord
from aggregator.training.submissions import CONFIG, Plan
from fedsense.errors import InputError
from fedsense.privacy import accounting
from fedsense.privacy.randomness import Randomness
from fedsense.storage import database, files
from fedsense.training import bundle, evaluation, messages, statistics
from fedsense.training.bundle import Bundle
from fedsense.training.messages import Offer
from fedsense.training.schema import Schema


def store_bundle(folder: Path, content: bytes) -> Bundle:
    """Check a bundle, and keep it under its digest."""
    checked = Bundle.from_bytes(content)
    path = state.bundle_file(folder, checked.digest)
    path.parent.mkdir(parents=True, exist_ok=True)
    files.write_bytes(path, content)
    return checked


def copy_bundle(folder: Path, path: Path) -> Bundle:
    try:
        return store_bundle(folder, bundle.read(path))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def training(
    db: sqlite3.Connection,
    settings: JobSettings,
    model: Bundle,
    by: str,
    now: float,
    rng: Randomness,
) -> None:
    """Submit a training job. One from the config may be there already, and then resumes."""
    name, saved = settings.name, state.jobs(db).get(settings.name)
    resuming = saved is not None and by == CONFIG == submissions.named(db, name).by
    calibrated = model.schema.task != "regression"
    offer = Offer(
        job=_identifier(name, rng),
        bundle=model.digest,
        schedule=settings.schedule,
        multiplier=1.0 if resuming else settings.schedule.base_multiplier(calibrated=calibrated),
        masked=settings.masked,
        local_steps=settings.steps_per_round,
        proximal=settings.method.proximal,
        colluders=settings.shared_noise.colluders if settings.shared_noise else None,
        calibrated=calibrated,
    )
    record = JobRecord(
        name, offer, model.model, settings.strategy.lower(), settings.round_count, now
    )
    if saved and resuming:
        _check_unchanged(saved, record)
        offer = saved.offer
    terms = offer.bundle, settings.epsilon, settings.delta, offer.multiplier, settings.purpose
    plan = Plan(offer.job, "training", settings.sites, *terms, model.schema, settings)
    with database.transaction(db):
        if resuming:
            submissions.revise(db, name, plan)
            submissions.move(db, name, "queued", "", now)
        else:
            submissions.add(db, name, plan, by, now)
            state.save(db, record, {site: state.SiteHistory() for site in settings.sites})


def survey(
    db: sqlite3.Connection, asked: MeasurementSettings, schema: Schema, by: str, now: float
) -> None:
    """Submit a statistics job."""
    if not asked.sites:
        raise InputError("name the job's sites")
    schema = replace(schema, takes_missing=True)
    plan = _measuring(asked, statistics.EPSILON, asked.sites, messages.digest(schema), schema)
    submissions.add(db, asked.name, plan, by, now)


def evaluate(
    db: sqlite3.Connection, asked: MeasurementSettings, job: str, by: str, now: float
) -> None:
    """Submit an evaluation of a training job's model, by default at the same sites."""
    trained = submissions.named(db, job)
    if trained.plan.kind != "training" or trained.state == "cancelled":
        raise InputError(f"the job '{job}' has no model to evaluate, and won't have one")
    if trained.plan.schema is None:
        raise InputError(
            f"the bundle of '{job}' is not here. List that job in the config once more"
        )
    sites, subject = asked.sites or trained.plan.sites, trained.plan.subject
    plan = _measuring(asked, evaluation.EPSILON, sites, subject, trained.plan.schema)
    purpose = plan.purpose or trained.plan.purpose
    plan = replace(plan, kind="evaluation", model=job, purpose=purpose)
    submissions.add(db, asked.name, plan, by, now)


def _measuring(
    asked: MeasurementSettings, usual: float, sites: Sequence[str], subject: str, schema: Schema
) -> Plan:
    epsilon = asked.epsilon or usual
    if (multiplier := accounting.calibrate(epsilon, asked.delta, 1.0, 1)) is None:
        raise InputError(f"no noise fits into epsilon {epsilon}")
    terms = subject, epsilon, asked.delta, multiplier, asked.purpose, schema
    return Plan(_identifier(asked.name, Randomness()), "statistics", tuple(sites), *terms)


def _identifier(name: str, rng: Randomness) -> str:
    return f"{name}/{rng.bytes(8).hex()}"


def _check_unchanged(saved: JobRecord, now: JobRecord) -> None:
    began = saved.offer
    offer = replace(
        now.offer, job=began.job, multiplier=began.multiplier, calibrated=began.calibrated
    )
    if (offer, now.strategy, now.rounds) != (began, saved.strategy, saved.rounds):
        raise InputError(
            f"the job '{saved.name}' began with another bundle, strategy, schedule or privacy "
            "setting, and its sites have planned for those. Restore them, or give the job a "
            "new name"
        )
