"""Reading training jobs from any process, while the aggregator runs or not."""

import sqlite3
from pathlib import Path

from msgspec import Struct

from aggregator.training import audit, results, scores, state, submissions
from aggregator.training.audit import AuditEntry
from aggregator.training.lifecycle import JobState
from aggregator.training.state import RoundRecord, SiteHistory
from aggregator.training.submissions import Submission
from fedsense.privacy.accounting import Spend, finite_epsilon
from fedsense.training import estimates, noise
from fedsense.training.estimates import NoisyFigure
from fedsense.training.evaluation import Evaluation
from fedsense.training.messages import Offer, Trust
from fedsense.training.schema import Schema, Unit
from fedsense.training.statistics import Statistics
from fedsense.training.study import Account, Balance, JobKind, Measured


class JobSummary(Struct, frozen=True):
    """Outside training, `round` and `rounds` count the sites that have answered, and all sites."""

    name: str
    kind: JobKind
    state: JobState
    detail: str  # who is awaited, or why it stopped
    purpose: str
    sites: tuple[str, ...]
    subject: str  # the digest that its sites approve
    model: str  # the kind that it trains, or the job whose model it evaluates
    strategy: str
    round: int
    rounds: int
    epsilon: float
    delta: float
    base_multiplier: float
    by: str
    submitted: float
    started: float | None  # when it first ran
    ended: float | None
    updated: float


class SiteSummary(Struct, frozen=True):
    """A site in a job. What only the site can say is None until it has joined."""

    site: str
    score: float  # the one that its last update was noised for, or else its newest
    declined: str | None
    rounds: int = 0
    trust: Trust | None = None
    site_multiplier: float | None = None  # before compliance noise
    noise_multiplier: float | None = None  # with it
    weight: float | None = None
    budget: float | None = None  # the site's own, for all its jobs
    spent: float | None = None  # of that budget
    ever_trusted: bool = False  # in any job: `spent` then doesn't hold against the aggregator
    epsilon_aggregator: float | None = None  # None too where the site trusts the aggregator
    epsilon_model: float | None = None
    unit: Unit | None = None  # what those two epsilons hide
    budget_unit: Unit | None = None  # and what `spent` does
    dataset: str | None = None
    patients: NoisyFigure | None = None  # that it trained on
    last_round: int | None = None  # that counted its update
    exhausted: bool = False  # whether its budget allows no more of this job


class JobDetails(Struct, frozen=True):
    job: JobSummary
    schema: Schema | None
    model: str | None  # the path of a training job's ONNX file
    sites: list[SiteSummary]  # of a training job
    statistics: Statistics | None
    evaluation: Evaluation | None
    budgets: dict[str, list[Balance]]  # as each site last said, which it does as jobs come and go


def jobs(folder: Path, kind: JobKind | None = "training") -> list[JobSummary]:
    """Those of one kind, or with None of all, oldest first."""
    with state.reading(folder) as db:
        return [
            _summary(db, j) for j in submissions.every(db).values() if kind in (None, j.plan.kind)
        ]


def job(folder: Path, name: str) -> JobSummary:
    with state.reading(folder) as db:
        return _summary(db, submissions.named(db, name))


def details(folder: Path, name: str) -> JobDetails:
    with state.reading(folder) as db:
        found, accounts = submissions.named(db, name), state.accounts(db)
        summary = _summary(db, found)
    trains, measured = summary.kind == "training", results.found(folder, name)
    model = model_path(folder, name) if trains else None
    return JobDetails(
        job=summary,
        schema=found.plan.schema,
        model=None if model is None else str(model),
        sites=sites(folder, name) if trains else [],
        statistics=measured if isinstance(measured, Statistics) else None,
        evaluation=measured if isinstance(measured, Evaluation) else None,
        budgets={
            site: [account.balance() for account in accounts[site][0]]
            for site in summary.sites
            if site in accounts
        },
    )


def accounts_are_in(folder: Path, ended: JobSummary) -> bool:
    """Whether each of a job's sites has said what it has left since the job ended."""
    with state.reading(folder) as db:
        heard = {site: time for site, (_, time) in state.accounts(db).items()}
    return all(heard.get(site, 0) >= (ended.ended or 0) for site in ended.sites)


def trail(folder: Path, name: str | None = None) -> list[AuditEntry]:
    """The audit trail: all of it, or what bears on one job and the evaluations of its model."""
    with state.reading(folder) as db:
        entries, every = audit.entries(db), submissions.every(db)
        plan = None if name is None else submissions.named(db, name).plan
    if plan is None:
        return entries
    names = {name, *(other for other, each in every.items() if each.plan.model == name)}

    def bears(entry: AuditEntry) -> bool:
        if entry.action == "approved":
            return entry.subject in plan.sites and entry.detail == plan.subject
        return entry.subject in (plan.sites if entry.action == "scored" else names)

    return list(filter(bears, entries))


def rounds(folder: Path, job: str) -> list[RoundRecord]:
    with state.reading(folder) as db:
        state.job(db, job)
        columns = ", ".join(RoundRecord.__struct_fields__)
        rows = db.execute(f"SELECT {columns} FROM rounds WHERE job = ? ORDER BY number", [job])
        return [RoundRecord(*row) for row in rows]


def sites(folder: Path, job: str) -> list[SiteSummary]:
    with state.reading(folder) as db:
        offer, scored = state.job(db, job).offer, scores.newest(db)
        everywhere = [
            (r.offer, state.site_histories(db, name)) for name, r in state.jobs(db).items()
        ]
        site_histories, accounts = state.site_histories(db, job), state.accounts(db)
    return [
        _site(
            site,
            site_history,
            offer,
            scored.get(site, 0.0),
            [(other, known[site]) for other, known in everywhere if site in known],
            accounts[site][0] if site in accounts else [],
        )
        for site, site_history in site_histories.items()
    ]


def model_path(folder: Path, job: str) -> Path | None:
    """The plain ONNX model, once the job has ended."""
    with state.reading(folder) as db:
        path = state.model_file(folder, state.job(db, job).name)
        ended = submissions.named(db, job).state in ("finished", "stopped")
    return path if ended and path.exists() else None


def _summary(db: sqlite3.Connection, job: Submission) -> JobSummary:
    plan, updated = job.plan, job.ended or job.started or job.submitted
    if plan.kind == "training":
        record = state.job(db, job.name)
        model, strategy, done, rounds = record.model, record.strategy, record.round, record.rounds
        updated = max(updated, record.updated)
    else:
        done = sum(isinstance(a, Measured) for a in state.answers(db, job.name).values())
        model, strategy, rounds = plan.model or "", "", len(plan.sites)
    return JobSummary(
        name=job.name,
        kind=plan.kind,
        state=job.state,
        detail=job.detail,
        purpose=plan.purpose,
        sites=plan.sites,
        subject=plan.subject,
        model=model,
        strategy=strategy,
        round=done,
        rounds=rounds,
        epsilon=plan.epsilon,
        delta=plan.delta,
        base_multiplier=plan.multiplier,
        by=job.by,
        submitted=job.submitted,
        started=job.started,
        ended=job.ended,
        updated=updated,
    )


def _site(
    site: str,
    site_history: SiteHistory,
    offer: Offer,
    score: float,
    jobs: list[tuple[Offer, SiteHistory]],
    accounts: list[Account],
) -> SiteSummary:
    site_status, delta = site_history.site_status, offer.schedule.delta
    score = score if site_history.score is None else site_history.score
    if site_status is None:
        return SiteSummary(site, score, site_history.declined)
    # A ledger only grows, so the longest account of it, in any job, is the newest.
    ledgers = [
        ((*own.earlier, *m.sent(o)), own.budget, own.delta, own.budget_unit)
        for o, m in jobs
        if (own := m.site_status) and own.dataset == site_status.dataset
    ]
    ledgers += [
        (account.spent, account.budget, account.delta, account.unit)
        for account in accounts
        if (account.dataset, account.part) == (site_status.dataset, "training")
    ]
    ledger, budget, own_delta, unit = max(ledgers, key=lambda each: sum(s.steps for s in each[0]))
    # The site's counts steer the weights, so users of the model are charged for them too.
    # Steps that this state never asked for went into weights that a restore has since lost.
    forgotten = (
        sum(spend.steps for spend in site_status.steps) - site_history.turns * offer.local_steps
    )
    lost = Spend(site_status.multiplier, offer.schedule.sample_rate, max(0, forgotten))
    published = *site_history.published, *site_status.counts, lost
    return SiteSummary(
        site=site,
        score=score,
        declined=site_history.declined,
        rounds=site_history.rounds,
        trust=site_status.trust,
        site_multiplier=site_status.multiplier,
        noise_multiplier=site_history.multiplier
        or noise.scored_multiplier(site_status, score, offer.multiplier),
        weight=site_history.weight,
        budget=budget,
        spent=finite_epsilon(ledger, own_delta),
        ever_trusted=any(m.trusted for _, m in jobs),
        epsilon_aggregator=None
        if site_history.trusted
        else finite_epsilon(site_history.sent(offer), delta),
        epsilon_model=finite_epsilon(published, delta),
        unit=site_status.unit,
        budget_unit=unit,
        dataset=site_status.dataset,
        patients=estimates.of_count(site_status.records, site_status.count_noise),
        last_round=site_history.last_round,
        exhausted=site_status.steps_left < offer.local_steps,
    )
