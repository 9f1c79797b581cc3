"""One job's rounds on the protocol: offering it to sites, and asking them for updates.

A site that misses a round gets the offer again, and sits out until it answers. So a slow or dead
site delays one round, not all of them.
"""

import logging
from collections.abc import Callable, Mapping, Set
from functools import partial
from math import inf

from msgspec.structs import replace

from aggregator.training import scores
from aggregator.training.calibrating import Calibrating
from aggregator.training.gateways import ASK_AGAIN, Gateways
from aggregator.training.learner import Learner
from fedsense.errors import ProtocolError
from fedsense.privacy.summation import Terms
from fedsense.protocol import codec
from fedsense.protocol.messages import SMALL, Exchange
from fedsense.protocol.round import Call, Outcome
from fedsense.training import noise, step
from fedsense.training.aggregation import SiteTurn
from fedsense.training.messages import KIND, Declined, Joined, Reply, Task

_LONGEST_WAIT = 64  # times the job's timeout

log = logging.getLogger(__name__)


class _Patience:
    """How long a round waits: twice as long after one that ran out, and half after a quick one."""

    def __init__(self, timeout: float) -> None:
        self._least, self.factor = timeout, 1
        self._late: set[str] = set()  # the sites for whose sake it was raised

    @property
    def timeout(self) -> float:
        return self._least * self.factor

    def ran_out(self, late: Set[str] = frozenset()) -> None:
        self.factor, self._late = min(2 * self.factor, _LONGEST_WAIT), self._late | late

    def sufficed(self, outcome: Outcome, online: Callable[[str], bool]) -> None:
        # A round that a slow site sat out says nothing of that site's speed.
        sat_out = any(map(online, self._late - outcome.releases.keys()))
        if outcome.longest_wait < self.timeout / 4 and not sat_out:
            self.factor, self._late = max(1, self.factor // 2), set()


class JobRun:
    def __init__(self, gateways: Gateways, learner: Learner) -> None:
        self.learner, self._gateways, self._host = learner, gateways, gateways.host
        self._settings, self._roster = learner.settings, learner.roster
        self._offer = learner.record.offer
        self._group = f"{KIND} {self._settings.name}"
        self.holds_sites = False
        """Whether it is using its sites. It lets go of them while it has too few to go on."""
        self._offering = self._training = False
        self._declined_at: dict[str, float] = {}
        self._start_by: float | None = None  # when the first round stops waiting for everyone
        self._next_round_at, self._patience = 0.0, _Patience(self._settings.timeout)
        self._calibrating = Calibrating(gateways, learner)
        self._host.fleet.expect(self._settings.sites)
        self._host.rounds.group(KIND, self._group).rounds = learner.record.round

    @property
    def holds_budget(self) -> bool:
        """False for a job that refusals keep from starting, so that it can't starve later ones."""
        blocked = bool(self._declined_at) and len(self._roster.ready) < self._settings.fewest
        return self.learner.has_started or not blocked

    def tick(self) -> float:
        """Open whichever rounds are due, and return the seconds until more may be."""
        now, settings = self._host.clock.monotonic(), self._settings
        if self._training or self.learner.ended:
            return inf
        if self._out_of_rounds():
            return self._conclude()
        present = self._gateways.available(settings.sites, self._offer.bundle)
        # An offer costs a site its counts and reserves its budget, so none is made in vain.
        if not self.learner.has_started and len(present) < max(
            settings.start_with or 0, settings.fewest
        ):
            self.holds_sites = False
            self.wait("; ".join(filter(None, map(self._absence, settings.sites))))
            return inf
        self._make_offers(present, now)
        if now < self._next_round_at:
            return self._next_round_at - now
        chosen = self._roster.choose(present, self.learner.rng)
        enough = len(chosen) >= settings.fewest
        briefing = not all(map(self._gateways.is_informed, present))
        self.holds_sites = enough or self._offering or briefing
        if enough and self._start_by is None:
            self._start_by = now + settings.timeout
        everyone = self._roster.ready | set(self._declined_at) >= set(settings.sites)
        # Owners who have all approved are all waited for, however long their noise takes to plan.
        planning = self._offering and bool(settings.start_with) and not self.learner.has_started
        if not enough or planning or not (everyone or now >= (self._start_by or 0)):
            self.wait(self._roster.awaited(self._absence))
            return 1.0
        self._start_by = 0.0
        self._ask(chosen)
        return inf

    def wait(self, reason: str) -> None:
        self._show(f"waiting: {reason}")
        self.learner.mark("waiting", reason)

    def close(self) -> None:
        self._gateways.drop(self._group, f"{self._group} (offer)", self._calibrating.group)

    def _absence(self, site: str) -> str | None:
        return self._gateways.absence(site, self._offer.bundle)

    def _out_of_rounds(self) -> bool:
        able = [site for site in self._settings.sites if not self._roster.exhausted(site)]
        record = self.learner.record
        return record.round >= record.rounds or len(able) < self._settings.fewest

    def _conclude(self) -> float:
        """Calibrate the model, and end the job."""
        learner, record = self.learner, self.learner.record
        summaries = self._calibrating.summaries(self._patience.timeout)
        self.holds_sites = self._calibrating.asking
        if summaries is None and self._calibrating.asking:
            self._show("calibrating")
            learner.mark("running")
        elif summaries is None:
            self.wait("the model is trained, and its sites are needed to calibrate it")
        else:
            if summaries:
                learner.calibrate(summaries)
            calibrated = summaries or learner.network.bundle.schema.task == "regression"
            if record.round >= record.rounds:
                learner.end(
                    "finished", "" if calibrated else "its probabilities are not calibrated"
                )
            else:
                spent = ", ".join(filter(self._roster.exhausted, self._settings.sites))
                learner.end(
                    "stopped", f"too few sites have budget left for this job: {spent} ran out"
                )
        return 1.0

    def _show(self, activity: str) -> None:
        status = self._host.rounds.group(KIND, self._group)
        if activity != status.activity:
            log.info("%s: %s", self._group, activity.encode("unicode_escape").decode())
        status.activity = activity

    def _make_offers(self, present: list[str], now: float) -> None:
        self._declined_at = {site: at for site, at in self._declined_at.items() if site in present}
        sites = [
            site
            for site in filter(self._gateways.is_informed, present)
            if site not in self._roster.ready
            and now >= self._declined_at.get(site, -inf) + ASK_AGAIN
        ]
        if self._offering or not sites:
            return
        self._offering = True
        self._gateways.ask(
            f"{self._group} (offer)",
            sites,
            self._offer,
            lambda _, release: self.learner.read(release),
            partial(self._offered, sites),
            self._settings.timeout,
        )

    def _offered(self, sites: list[str], replies: Mapping[str, Reply]) -> None:
        self._offering, now = False, self._host.clock.monotonic()
        for site in sites:
            reply = replies.get(site, Declined("it did not answer the offer"))
            self._roster.heard(site, reply)
            self._declined_at.pop(site, None)
            if isinstance(reply, Declined):
                self._declined_at[site] = now
        self.learner.save()

    def _ask(self, chosen: list[str]) -> None:
        learner, offer, progress = self.learner, self._offer, self.learner.progress
        scored = scores.newest(learner.db)
        planned = self._roster.parts(scored, learner.optimiser, progress.weights.size)
        parts = {site: planned[site] for site in chosen}
        assignments = {site: part.assignment for site, part in parts.items()}
        balance, _ = self._roster.class_shares()
        task = Task(
            offer, progress.round + 1, progress.weights, progress.thresholds, assignments, balance
        )
        length = step.vector_length(learner.network.bundle)
        terms = Terms(
            label=self._host.rounds.label(),
            devices=tuple(chosen),
            length=length,
            quorum=self._roster.quorum(chosen),
            bound=max(
                step.largest_entry(part.assignment, part.reply.deviation, offer.local_steps)
                for part in parts.values()
            ),
            bits=32,
        )
        # Rounding that comes before the noise would add to what one record can change.
        trusting = any(part.reply.site_status.trust == "aggregator" for part in parts.values())
        if trusting or not noise.keeps_shares(offer, terms):
            terms = replace(terms, bits=64)
        self._roster.asked(chosen)
        learner.save()
        learner.mark("running")
        self._show(f"round {task.round} of {learner.record.rounds}")
        self._training = True
        call = Call(
            group=self._group,
            terms=terms if offer.masked else Exchange(terms.label, terms.devices, terms.quorum),
            task=codec.encode(task),
            read_release=partial(self._read_update, length),
            on_outcome=partial(self._learn, parts, scored),
            on_abandoned=self._abandoned,
            timeout=self._patience.timeout,
            release_limit=SMALL if offer.masked else SMALL + 4 * length,
        )
        self._host.rounds.open(KIND, call)

    def _read_update(self, length: int, site: str, release: bytes) -> Joined:
        reply = self.learner.read(release)
        if isinstance(reply, Declined):
            raise ProtocolError("malformed", "a task is declined by a refusal")
        shape = None if reply.update is None else reply.update.shape
        if shape != (None if self._offer.masked else (length,)):
            raise ProtocolError("malformed", "the update doesn't fit the model")
        return reply

    def _learn(
        self, asked: Mapping[str, SiteTurn], scored: Mapping[str, float], outcome: Outcome
    ) -> None:
        parts = {site: asked[site].answered(reply) for site, reply in outcome.releases.items()}
        self.learner.learn(parts, outcome.total, scored)
        self._training = False
        self._next_round_at = self._host.clock.monotonic() + self._settings.pause
        # A large site that is merely slow would otherwise spend its budget and never be counted.
        if late := set(filter(self._host.fleet.online, asked.keys() - parts.keys())):
            self._patience.ran_out(late)
        else:
            self._patience.sufficed(outcome, self._host.fleet.online)

    def _abandoned(self, reason: str) -> None:
        """Try the same round again. Sites that were only slow have more time, and their update."""
        self._training = False
        self._patience.ran_out()
        self._next_round_at = self._host.clock.monotonic() + min(self._patience.factor / 4, 10.0)
        self.wait(f"a round was abandoned: {reason}")
