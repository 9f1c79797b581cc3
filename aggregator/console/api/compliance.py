"""The scoring tool: the policy, the score for a set of answers, and sites' recorded scores."""

from functools import cache
from typing import Annotated

from fastapi import APIRouter, Query
from msgspec import Struct
from pydantic import BaseModel, StringConstraints

from aggregator.console.api.responses import Json, Problem, documented, returns
from aggregator.settings import AggregatorSettings
from aggregator.training import operations, queries, scores
from aggregator.training.scores import ComplianceScore
from fedsense.errors import InputError
from fedsense.training.compliance import Factor, Policy, noise_multiplier
from fedsense.training.schedule import Schedule

Text = Annotated[str, StringConstraints(max_length=200)]


class NamedPolicy(Struct):
    factors: dict[str, Factor]
    digest: str


class Gain(Struct):
    """The score would rise by `gain` if the site could answer `factor` with `best`."""

    factor: str
    best: str
    gain: float


class Scoring(Struct):
    """The multipliers are those of `job`, the newest that trains, or else a default job's."""

    score: float
    noise_multiplier: float
    base_multiplier: float
    job: str | None
    improvements: list[Gain]
    policy: str  # its digest


class Answers(BaseModel, extra="forbid"):
    site: Text
    answers: dict[Text, Text]
    policy: Text | None = None  # the digest of the one that the answers were given to


def routes(config: AggregatorSettings) -> APIRouter:
    folder = config.state
    router = APIRouter(prefix="/api/compliance", tags=["compliance"])
    default_multiplier = cache(Schedule().base_multiplier)
    refusals = {403: "The token is read-only", 413: "The body is too large"}

    def find(digest: str | None) -> Policy:
        """The file is read each time, so that the form and the command line never disagree."""
        current = Policy.load(config.policy_file)
        return current if digest in (None, current.digest) else scores.policy(folder, digest or "")

    @router.get("/policy", responses=returns(NamedPolicy))
    def factors(policy: Text | None = None) -> Json:
        """The questions, weights and options' scores: today's, or those of an earlier `policy`."""
        found = find(policy)
        return Json(NamedPolicy(found.factors, found.digest))

    @router.get("/sites", responses=returns(list[str]))
    def sites() -> Json:
        """The gateways that can be scored."""
        return Json(operations.known_sites(config))

    @router.get("/assessment", responses=returns(Scoring))
    def assess(
        answer: Annotated[list[Text], Query(description="factor=option", max_length=200)] = [],  # noqa: B006
        policy: Text | None = None,
    ) -> Json:
        """The score and noise multiplier for some answers. Nothing is saved."""
        answers = dict(pair.partition("=")[::2] for pair in answer)
        if len(answers) < len(answer):
            raise InputError("a factor is answered twice")
        found = find(policy)
        score, _, improvements = found.assess(answers)
        live = [job for job in queries.jobs(folder) if job.state not in ("cancelled", "removed")]
        job = live[-1] if live else None
        base, name = (job.base_multiplier, job.name) if job else (default_multiplier(), None)
        gains = [Gain(i.factor, i.best, i.gain) for i in improvements]
        return Json(Scoring(score, noise_multiplier(score, base), base, name, gains, found.digest))

    @router.get("/scores", responses=returns(list[ComplianceScore]))
    def history(site: str | None = None) -> Json:
        """Every recorded score, or one site's, oldest first."""
        return Json(scores.history(folder, site))

    @router.post(
        "/scores",
        responses=returns(ComplianceScore)
        | {code: documented(Problem, why) for code, why in refusals.items()},
    )
    def record(body: Answers) -> Json:
        """Score a site's answers and save them, with the admin token. Its next round uses them."""
        policy, site = find(None), body.site.strip()
        if body.policy not in (None, policy.digest):
            raise InputError("the policy has changed since these answers were given. Load it again")
        operations.check_sites(config, [site])
        score, answers, _ = policy.assess(body.answers)
        return Json(scores.record(folder, site, score, answers, "console", policy))

    return router
