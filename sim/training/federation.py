"""A training job's whole network in one process: a gateway for each site, and an aggregator."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec

from aggregator.aggregator import Aggregator
from aggregator.store import schema
from aggregator.training import job as aggregator_side
from aggregator.training import planning, scores, state, submissions
from aggregator.training.learner import Learner
from aggregator.training.materials import Materials
from aggregator.training.settings import JobSettings
from edge_agent.agent import Agent
from edge_agent.timekeeper import Timekeeper
from edge_agent.training import job as gateway_side
from edge_agent.training.datasets import ApprovedModel
from edge_agent.training.settings import GatewaySettings
from edge_agent.training.site import Site
from fedsense.errors import InputError, OperationError
from fedsense.privacy import accounting
from fedsense.privacy.identity import Issuer
from fedsense.privacy.randomness import Randomness
from fedsense.training.messages import Trust
from fedsense.training.records import Records
from sim.network import Transport
from sim.training.baselines import MODES, Mode, PlainSite

UNREAD = Path("simulated")
"""Stands in settings for a file whose content the simulator hands over itself."""


class Clinic(NamedTuple):
    """A simulated site. Its owner consents to whatever the job needs."""

    inputs: Records
    score: float | None = 1.0
    trust: Trust = "nobody"
    budget: float | None = None  # the job's epsilon
    held_out: Records | None = None


def job_settings(sites: int, **keys: object) -> JobSettings:
    """A job for `sites` numbered sites, with `keys` checked as they are in a config file."""
    names = [f"site-{number:02}" for number in range(1, sites + 1)]
    document = {"name": "simulation", "bundle": UNREAD, "sites": names} | keys
    try:
        return msgspec.convert(document, JobSettings)
    except msgspec.ValidationError as error:
        raise InputError(str(error).replace("`$.", "`")) from error


@dataclass
class Federation:
    transport: Transport
    aggregator: Aggregator
    learner: Learner
    agents: dict[str, Agent]
    sites: dict[str, Site]

    def run(self, on_round: Callable[[int], None] = lambda _: None) -> None:
        """Run the job to its end."""
        record = self.learner.record
        while not self.learner.ended:
            self.run_round()
            on_round(record.round)

    def run_round(self) -> None:
        record, patience = self.learner.record, 100 * self.learner.settings.timeout
        before = record.round
        if not self.transport.network.run(
            lambda: record.round > before or self.learner.ended, patience
        ):
            raise OperationError(f"the job stalled after {before} rounds: {self.learner.detail}")


@contextmanager
def open_federation(
    settings: JobSettings,
    materials: Materials,
    clinics: Sequence[Clinic],
    transport: Transport,
    folder: Path,
    seed: int = 0,
    mode: Mode = MODES["aldp"],
) -> Iterator[Federation]:
    """Enrol, score and connect everything. The aggregator keeps its state in `folder`."""
    clock, network, enrolment = (
        transport.clock,
        materials.network,
        Randomness.seeded(seed, "enrolment"),
    )
    issuer, digest = Issuer.generate(enrolment), network.bundle.digest
    agents, sites = {}, {}
    with ExitStack() as stack:
        for name, clinic in zip(settings.sites, clinics, strict=True):
            rng = Randomness.seeded(seed, name)
            own = GatewaySettings(
                records=UNREAD,
                epsilon=clinic.budget or settings.epsilon,
                delta=settings.delta,
                trust=clinic.trust,
                colluders=settings.shared_noise.colluders if settings.shared_noise else 1,
                allow_unmasked=not settings.masked,
            )
            models = {digest: ApprovedModel(network, clinic.inputs, clinic.held_out)}
            site = sites[name] = mode.site(
                name, own, models, None, rng.fork(), accounting.calibrate
            )
            if isinstance(site, PlainSite):
                site.window = settings.window
            timekeeper = Timekeeper(clock, "simulated", trusted=True)
            agent = agents[name] = Agent(
                name, issuer.issue(name, enrolment), timekeeper, rng.fork()
            )
            agent.add(gateway_side.TrainingJob(site, worker=None))
            stack.callback(agent.close)
            if clinic.score is not None:
                scores.record(folder, name, clinic.score, by="simulator")
        db = stack.enter_context(closing(state.connect(folder)))
        db.execute("PRAGMA synchronous = OFF")  # no power cut is simulated
        rng = Randomness.seeded(seed, "job")
        planning.training(db, settings, network.bundle, submissions.CONFIG, clock.time(), rng)
        learner = mode.learner(settings, materials, db, folder, clock, rng)
        store = stack.enter_context(closing(schema.connect(None)))
        aggregator = Aggregator(store, clock, issuer.authority, settings.timeout)
        aggregator.add(aggregator_side.TrainingJob(aggregator, db, folder, [learner]))
        transport.connect(aggregator)
        for agent in agents.values():
            transport.connect(agent)
        yield Federation(transport, aggregator, learner, agents, sites)
