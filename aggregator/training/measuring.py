"""A statistics or evaluation job: one request to each site, as soon as that site can take it."""

import sqlite3
from collections.abc import Mapping
from functools import partial
from math import inf
from statistics import median

from msgspec.structs import replace

from aggregator.training import state, submissions
from aggregator.training.gateways import ASK_AGAIN, Gateways, delivery
from aggregator.training.lifecycle import JobState
from aggregator.training.state import Answer
from aggregator.training.submissions import Submission
from fedsense.errors import ProtocolError
from fedsense.protocol import codec
from fedsense.protocol.messages import SMALL
from fedsense.training import evaluation, statistics
from fedsense.training.messages import Declined
from fedsense.training.schedule import HELD_OUT
from fedsense.training.schema import Schema
from fedsense.training.study import Evaluate, Measured, Survey


class Measuring:
    def __init__(
        self, gateways: Gateways, db: sqlite3.Connection, job: Submission, schema: Schema
    ) -> None:
        self._gateways, self._db, self._clock = gateways, db, gateways.host.clock
        self._name, self._plan, self._schema = job.name, job.plan, schema
        self._answers = state.answers(db, job.name)
        self._asking: set[str] = set()
        self._retry_at: dict[str, float] = {}
        self._marked: tuple[JobState, str] = job.state, job.detail
        self._request: Survey | Evaluate | None = None
        if job.plan.kind == "statistics":
            self._request = Survey(job.plan.id, job.plan.subject, job.plan.multiplier)
        gateways.host.fleet.expect(job.plan.sites)

    def tick(self, jobs: Mapping[str, Submission]) -> None:
        plan, now = self._plan, self._clock.monotonic()
        if self._request is None and plan.model is not None:
            self._request = self._evaluation(jobs[plan.model])
        if self._request is None:
            return
        awaited = [site for site in plan.sites if site not in self._answers]
        if not awaited:
            self._conclude()
            return
        present = self._gateways.available(awaited, plan.subject)
        for site in filter(self._gateways.is_informed, present):
            if site not in self._asking and now >= self._retry_at.get(site, -inf):
                self._asking.add(site)
                done, limit = partial(self._answered, site), SMALL + 4 * self._length()
                self._gateways.ask(
                    self._group(site), [site], self._request, self._read, done, limit=limit
                )
        if self._asking:
            self._mark("running")
        else:
            why = (
                self._gateways.absence(s, plan.subject) or f"{s} has not answered yet"
                for s in awaited
            )
            self._mark("waiting", "; ".join(why))

    def close(self) -> None:
        self._gateways.drop(*map(self._group, self._asking))

    def _evaluation(self, trained: Submission) -> Evaluate | None:
        """The request, once the training job has its model."""
        if trained.is_open or trained.state == "removed":
            self._mark("waiting", f"the job '{trained.name}' is still to end")
            return None
        if trained.state == "cancelled" or (model := delivery(self._db, trained)) is None:
            self._mark("waiting")
            self._mark("stopped", f"the job '{trained.name}' ended with no model")
            return None
        if (edges := self._plan.edges) is None:
            site_histories = state.site_histories(self._db, trained.name).values()
            size = HELD_OUT * median(
                [m.site_status.records for m in site_histories if m.site_status] or [0]
            )
            quantiles = state.job(self._db, trained.name).quantiles
            edges = evaluation.choose_edges(self._schema, quantiles, size)
            self._plan = replace(self._plan, edges=edges)
            submissions.revise(self._db, self._name, self._plan)
        return Evaluate(self._plan.id, model, self._plan.multiplier, edges)

    def _conclude(self) -> None:
        refusals = [
            f"{site} declined: {answer.reason}"
            for site, answer in self._answers.items()
            if isinstance(answer, Declined)
        ]
        self._mark("running")
        self._mark(
            "finished" if len(refusals) < len(self._answers) else "stopped", "; ".join(refusals)
        )

    def _group(self, site: str) -> str:
        return f"{self._plan.kind} {self._name} at {site}"

    def _length(self) -> int:
        if self._plan.edges is None:
            return statistics.length(self._schema)
        return evaluation.length(self._schema, self._plan.edges)

    def _read(self, site: str, release: bytes) -> Answer:
        answer: Answer = codec.decode(release, Answer)
        if isinstance(answer, Measured) and answer.values.shape != (self._length(),):
            raise ProtocolError("malformed", "the measurement doesn't fit the job")
        return answer

    def _answered(self, site: str, replies: Mapping[str, Answer]) -> None:
        self._asking.remove(site)
        if site in replies:
            state.save_answer(self._db, self._name, site, replies[site])
            self._answers[site] = replies[site]
        else:
            self._retry_at[site] = self._clock.monotonic() + ASK_AGAIN

    def _mark(self, to: JobState, detail: str = "") -> None:
        if (to, detail) != self._marked:
            self._marked = to, detail
            submissions.move(self._db, self._name, to, detail, self._clock.time())
