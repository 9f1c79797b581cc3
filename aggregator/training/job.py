"""Studies as one of the aggregator's jobs: it follows the queue, and runs what is open in it.

A site trains for one job at a time. Jobs get their sites in the order of submission, and one that
can't go on lets later ones pass.
"""

import logging
import sqlite3
from collections.abc import Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from math import inf
from pathlib import Path

from aggregator.training import materials, planning, state, submissions
from aggregator.training.gateways import ASK_AGAIN, Gateways, Host
from aggregator.training.learner import Learner
from aggregator.training.materials import Materials
from aggregator.training.measuring import Measuring
from aggregator.training.run import JobRun
from aggregator.training.settings import JobSettings
from aggregator.training.submissions import CONFIG, Submission
from fedsense.errors import InputError, ProtocolError
from fedsense.privacy.randomness import Randomness
from fedsense.protocol import codec
from fedsense.training import messages
from fedsense.training.study import Holdings

_LOADING_POLL = 0.1  # seconds
_ENDED_SHOWN = 10  # training jobs in the aggregator's status

log = logging.getLogger(__name__)


class TrainingJob:
    """The aggregator's side of the clinics' jobs.

    `learners` are jobs that are loaded already. `loader` loads the others, off this thread.
    """

    kind = messages.KIND

    def __init__(
        self,
        host: Host,
        db: sqlite3.Connection,
        folder: Path,
        learners: Sequence[Learner] = (),
        loader: Executor | None = None,
    ) -> None:
        self._host, self._db, self._folder, self._loader = host, db, folder, loader
        self._gateways = Gateways(host, db)
        self._runs = {each.record.name: JobRun(self._gateways, each) for each in learners}
        self._measurings: dict[str, Measuring] = {}
        self._loads: dict[str, Future[Materials]] = {}
        self._load_again_at: dict[str, float] = {}
        self._jobs: dict[str, Submission] = {}
        self._version: object = None

    def offered(self, device: str, offer: bytes | None) -> list[str]:
        self._gateways.heard(device, None if offer is None else codec.decode(offer, Holdings))
        return []

    def on_note(self, device: str | None, body: bytes) -> None:
        raise ProtocolError("malformed", "training has no notes")

    def tick(self) -> float:
        """Changes to the queue are noticed at the aggregator's own pace, every two seconds."""
        self._follow_queue()
        for job in self._jobs.values():
            if job.is_open and job.name not in self._runs and job.name not in self._measurings:
                self._take_up(job)
        for measuring in self._measurings.values():
            measuring.tick(self._jobs)
        pause = self._train()
        if self._follow_queue():
            pause = 0.0
        self._gateways.tick()
        return min(pause, _LOADING_POLL if self._loads else inf)

    def close(self) -> None:
        """No job is running once the aggregator isn't."""
        for name in (*self._runs, *self._measurings):
            submissions.move(self._db, name, "queued", "", self._host.clock.time())
        if self._loader is not None:
            self._loader.shutdown(cancel_futures=True)
        self._db.close()

    def _follow_queue(self) -> bool:
        """Let go of the jobs that have ended, and say whether any job's state has changed."""
        unreserved = [name for name, run in self._runs.items() if not run.holds_budget]
        others = self._db.execute("PRAGMA data_version").fetchone()
        if (version := (others, self._db.total_changes, unreserved)) == self._version:
            return False
        before, self._jobs, self._version = self._jobs, submissions.every(self._db), version
        self._gateways.plan(self._jobs.values(), unreserved)
        for name, job in self._jobs.items():
            if job != before.get(name) and not job.is_open:
                self._let_go(job, seen_open=name in before)
        states = [{name: job.state for name, job in jobs.items()} for jobs in (before, self._jobs)]
        return states[0] != states[1]

    def _let_go(self, job: Submission, seen_open: bool) -> None:
        self._loads.pop(job.name, None)
        if held := self._runs.pop(job.name, None) or self._measurings.pop(job.name, None):
            held.close()
        activity = f"{job.state}: {job.detail}" if job.detail else job.state
        if seen_open:
            log.info("The job %s is %s.", job.name, activity.encode("unicode_escape").decode())
        if job.plan.kind == "training" and job.name in list(self._jobs)[-_ENDED_SHOWN:]:
            status = self._host.rounds.group(self.kind, f"{self.kind} {job.name}")
            status.activity, status.rounds = activity, state.job(self._db, job.name).round

    def _take_up(self, job: Submission) -> None:
        name, plan, clock = job.name, job.plan, self._host.clock
        if plan.settings is None and plan.schema is not None:
            self._measurings[name] = Measuring(self._gateways, self._db, job, plan.schema)
            return
        if plan.settings is None or clock.monotonic() < self._load_again_at.get(name, -inf):
            return
        arguments = plan.settings, state.bundle_file(self._folder, plan.subject), self._folder
        if self._loader is not None and name not in self._loads:
            self._loads[name] = self._loader.submit(materials.load, *arguments)
        if name in self._loads and not self._loads[name].done():
            return
        try:
            _check_masking(self._host, plan.settings)
            loaded = self._loads.pop(name).result() if self._loader else materials.load(*arguments)
        except InputError as error:
            self._loads.pop(name, None)
            self._load_again_at[name] = clock.monotonic() + ASK_AGAIN
            submissions.move(self._db, name, "waiting", str(error), clock.time())
            return
        learner = Learner(plan.settings, loaded, self._db, self._folder, clock, Randomness())
        self._runs[name] = JobRun(self._gateways, learner)

    def _train(self) -> float:
        pause, runs = inf, [self._runs[name] for name in self._jobs if name in self._runs]
        busy: dict[str, str] = {}
        for run in sorted(runs, key=lambda run: not run.holds_sites):
            settings = run.learner.settings
            if ahead := next((busy[site] for site in settings.sites if site in busy), None):
                run.wait(f"its sites are in the job '{ahead}'")
                continue
            pause = min(pause, run.tick())
            if run.holds_sites:
                busy |= dict.fromkeys(settings.sites, settings.name)
        return pause


def open_job(host: Host, configured: Sequence[JobSettings], folder: Path) -> TrainingJob:
    """Put the config's jobs in the queue, so that a mistake in one shows at once."""
    for settings in configured:
        _check_masking(host, settings)
    db, now, learners = state.connect(folder), host.clock.time(), []
    for settings in configured:
        model, rng = planning.copy_bundle(folder, settings.bundle), Randomness()
        known = submissions.every(db).get(settings.name)
        ended = known is not None and not known.is_open and known.state != "removed"
        loaded = None if ended else materials.load(settings, settings.bundle, folder)
        planning.training(db, settings, model, CONFIG, now, rng)
        if loaded is not None:
            learners.append(Learner(settings, loaded, db, folder, host.clock, rng))
    listed = {settings.name for settings in configured}
    for name, job in submissions.every(db).items():
        if job.is_open and job.by == CONFIG and name not in listed:
            submissions.move(db, name, "removed", "from the config", now)
        elif job.is_open:  # an aggregator that was killed had no chance to say so
            submissions.move(db, name, "queued", "", now)
    return TrainingJob(host, db, folder, learners, ThreadPoolExecutor(1, "loading"))


def _check_masking(host: Host, settings: JobSettings) -> None:
    if settings.masked and not host.rounds.can_mask:
        raise InputError(
            f"the job '{settings.name}' uses the secure sum, which this aggregator has off. "
            "Turn it on, or set secure_sum: false in the job too"
        )
