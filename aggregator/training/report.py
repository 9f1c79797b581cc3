"""A training job's report, as data and as a page: its purpose, guarantees, results and history."""

from collections.abc import Sequence
from html import escape
from pathlib import Path
from string import Template

from msgspec import Struct

from aggregator.training import queries, results, scores, state, submissions
from aggregator.training.audit import AuditEntry
from aggregator.training.queries import JobSummary, SiteSummary
from aggregator.training.scores import ComplianceScore
from fedsense.privacy import accounting
from fedsense.timeline.slots import moment
from fedsense.training import schema_file, wording
from fedsense.training.evaluation import Evaluation
from fedsense.training.schema import Schema

_HISTORY_HEADINGS = ("Site", "ComplianceScore", "Recorded", "By", "Policy")
_BASE_NOISE = {
    "nobody": "the site",
    "peers": "all sites",
    "aggregator": "aggregator",
    None: "not joined",
}


class ComplianceReport(Struct, frozen=True):
    job: JobSummary
    bundle: str  # its SHA-256
    secure_sum: bool
    local_steps: int
    sample_rate: float
    colluders: int | None  # how many sites shared noise withstands, where it is used
    sites: list[SiteSummary]
    scores: list[ComplianceScore]  # the history of those sites' scores
    own_records_epsilon: float | None  # of the aggregator's own records, where it trained on any
    schema: Schema | None  # the variables
    model: str | None  # the SHA-256 of the ONNX file
    performance: Evaluation | None  # from the newest evaluation that has answers
    evaluated_by: JobSummary | None
    audit: list[AuditEntry]


def build(folder: Path, job: str) -> ComplianceReport:
    with state.reading(folder) as db:
        record, schema = state.job(db, job), submissions.named(db, job).plan.schema
    tests = [
        test for test in queries.jobs(folder, "evaluation") if test.model == job and test.round
    ]
    performance = results.found(folder, tests[-1].name) if tests else None
    offer, sites = record.offer, queries.sites(folder, job)
    names, own = {site.site for site in sites}, record.own_spent
    return ComplianceReport(
        job=queries.job(folder, job),
        bundle=offer.bundle,
        secure_sum=offer.masked,
        local_steps=offer.local_steps,
        sample_rate=offer.schedule.sample_rate,
        colluders=offer.colluders,
        sites=sites,
        scores=[score for score in scores.history(folder) if score.site in names],
        own_records_epsilon=accounting.finite_epsilon(own, offer.schedule.delta) if own else None,
        schema=schema,
        model=record.model_digest,
        performance=performance if isinstance(performance, Evaluation) else None,
        evaluated_by=tests[-1] if tests else None,
        audit=queries.trail(folder, job),
    )


SITE_HEADINGS = (
    "Site",
    "Protects each",
    "Trained on",
    "ComplianceScore",
    "Base noise added by",
    "Noise multiplier",
    "Rounds",
    "Epsilon against the aggregator",
    "Epsilon against users of the model",
    "Budget used, all jobs",
)


def site_cells(site: SiteSummary) -> list[str]:
    """A site's line under `SITE_HEADINGS`."""
    cells = [site.site, site.unit or "-", wording.estimate(site.patients, ",.0f")]
    cells += [f"{site.score:.2f}", _BASE_NOISE[site.trust]]
    if site.trust is None:
        return [*cells, "-", "0", "-", "-", "-"]
    return [
        *cells,
        f"{site.noise_multiplier:.2f}",
        str(site.rounds),
        wording.epsilon(site.epsilon_aggregator),
        wording.epsilon(site.epsilon_model),
        f"{wording.epsilon(site.spent)} of {site.budget:g}",
    ]


def page(report: ComplianceReport) -> str:
    """One HTML file with no script and no link, to print or to send."""
    job = report.job
    facts = [
        ("Purpose", job.purpose or "not stated"),
        ("Submitted", f"{_time(job.submitted)}, by {job.by}"),
        (
            "State",
            f"{job.state} after {job.round} of {job.rounds} rounds, as of {_time(job.updated)}",
        ),
        ("Model", f"{job.model}, trained by {job.strategy}"),
        ("Bundle (SHA-256)", report.bundle),
        ("Model (SHA-256)", report.model or "none is recorded"),
        ("Privacy target", f"epsilon {job.epsilon:g} at delta {job.delta:g}"),
        ("Base noise multiplier", f"{job.base_multiplier:.2f}, plus 1 minus the site's score"),
        ("The aggregator sees", "the sum of updates" if report.secure_sum else "each noisy update"),
    ]
    history = [
        (s.site, f"{s.score:.2f}", _time(s.time), s.by, (s.policy or "")[:12])
        for s in report.scores
    ]
    trail = [(_time(e.time), e.by, e.action, e.subject, e.detail) for e in report.audit]
    variables = schema_file.rows(report.schema) if report.schema else []
    template = Template(Path(__file__).with_name("report.html").read_text(encoding="utf-8"))
    return template.substitute(
        name=escape(job.name),
        facts="".join(f"<dt>{escape(k)}</dt><dd>{escape(v)}</dd>" for k, v in facts),
        sites=_table(SITE_HEADINGS, list(map(site_cells, report.sites))),
        notes="".join(f"<li>{escape(note)}</li>" for note in _notes(report)),
        history=_table(_HISTORY_HEADINGS, history) if history else "No site has been scored.",
        variables=_table(("Role", "What"), variables) if variables else "None are recorded.",
        performance=_performance(report),
        trail=_table(("When", "Who", "Did", "Job or site", ""), trail),
    )


def _performance(report: ComplianceReport) -> str:
    if (found := report.performance) is None or (test := report.evaluated_by) is None:
        return "<p>The model has not been evaluated.</p>"
    headings, *rows = wording.performance({"all sites": found.pooled} | found.sites)
    remarks = [
        f"From the job {test.name}, on patients whom training never touched. It cost them epsilon "
        f"{test.epsilon:g} of a budget of their own. The truth is within each ± nine times in ten.",
        *(f"The model does much worse at {w.site}: {w.what}" for w in found.weaknesses),
    ]
    return _table(headings, rows) + "".join(f"<p>{escape(remark)}</p>" for remark in remarks)


def _notes(report: ComplianceReport) -> list[str]:
    """What qualifies this job's figures in particular."""
    notes = [f"{site.site} declined: {site.declined}." for site in report.sites if site.declined]
    trusts = {site.trust for site in report.sites}
    if trusting := ", ".join(site.site for site in report.sites if site.ever_trusted):
        notes.append(
            f"In some job, the aggregator was trusted with the base noise of {trusting}. "
            "Those records have no guarantee against the aggregator, and the budget used holds "
            "against others only, provided that the aggregator added that noise."
        )
    if by_record := ", ".join(site.site for site in report.sites if site.unit == "record"):
        notes.append(
            f"The records of {by_record} carry no patient ids, so the unit there is one record. "
            "A patient with several records is protected much less: 16 records turn an epsilon "
            "of 3 into one of over 100."
        )
    mixed = (site.site for site in report.sites if site.unit != site.budget_unit)
    if earlier := ", ".join(mixed):
        notes.append(
            f"Other jobs at {earlier} protected single records, so the budget used there holds "
            "for one record, and not for a patient with several."
        )
    if "peers" in trusts:
        notes.append(
            "The figures of a site that shares its noise rest on the secure sum, and on no more "
            f"than {report.colluders} of the other sites pooling what they know with the observer."
        )
    if report.local_steps > 1:
        notes.append(
            f"Sites took {report.local_steps} steps a round. Compliance noise was added after the "
            "last, and is not counted toward either epsilon."
        )
    if report.own_records_epsilon is not None:
        notes.append(
            "The aggregator also trained on records of its own, whose epsilon against users of "
            f"the model is {wording.epsilon(report.own_records_epsilon)}."
        )
    return notes


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>\n"

    return f"<table>\n{line('th', headings)}{''.join(line('td', row) for row in rows)}</table>"


def _time(seconds: float) -> str:
    return moment(seconds).strftime("%Y-%m-%d %H:%M UTC")
