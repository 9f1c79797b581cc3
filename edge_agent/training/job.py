"""Studies as one of an agent's jobs: it admits requests and keeps the work off the network loop."""

import logging
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from math import inf
from pathlib import Path
from time import monotonic

from edge_agent.agent import Agent
from edge_agent.training import budget, ledger, models
from edge_agent.training.approvals import Approvals
from edge_agent.training.datasets import ApprovedModel, Reader
from edge_agent.training.following import IN_CONFIG, JobFollower
from edge_agent.training.settings import GatewaySettings
from edge_agent.training.site import Site
from fedsense.errors import InputError, OperationError, ProtocolError
from fedsense.privacy.randomness import Randomness
from fedsense.privacy.summation import Refused, Terms
from fedsense.protocol import codec
from fedsense.protocol.messages import Bulletin, Exchange
from fedsense.protocol.participant import Admission, Contribution
from fedsense.training import messages
from fedsense.training.messages import Calibrate, Declined, Joined, Offer, Task
from fedsense.training.runtime import Runtime
from fedsense.training.study import Accounts, Agenda, Delivery, Evaluate, Holdings, Request, Survey

_BESIDES_WEIGHTS = 4 * 2**20  # bytes: room for an agenda that is full of schemas
_FOLLOW_EVERY = 0.5  # seconds

log = logging.getLogger(__name__)


class TrainingJob:
    """The gateway's side of the clinics' jobs.

    `worker` has one thread. Without one, each reply is computed as it is asked for.

    Without a `state` folder, it has no owner to follow and keeps no model.
    """

    kind = messages.KIND

    def __init__(self, site: Site, worker: Executor | None, state: Path | None = None) -> None:
        self.site, self._worker, self._state = site, worker, state
        self._approvals = Approvals(state)
        self._follower, self._follow_at = None, 0.0
        self._kept: dict[str, str] = {}  # each finished model's job, by name
        if state is not None:
            reader = Reader(site.settings, self._approvals.salt, state)
            site.subjects = _configured(reader)
            self._follower = JobFollower(
                site, self._approvals, reader, ThreadPoolExecutor(1, "reading")
            )
            self._kept = {name: origin.job for name, origin in models.kept(state).items()}
        self.largest_task = self._largest_task()
        self._agenda = ""  # a digest of the last that it acted on
        self._may_reserve: tuple[str, ...] = ()
        self._problems: list[str] = []
        self._queued: dict[tuple[type, str], Future[Contribution]] = {}

    def admit(self, terms: Exchange | Terms, task: bytes) -> Admission:
        request: Request = codec.decode(task, Request)
        summed = terms if isinstance(terms, Terms) else None
        if isinstance(request, Task):
            self.site.check(request, summed)
            work = partial(self._train, request, summed)
        elif summed:
            raise ProtocolError("malformed", "only a task has something to sum")
        else:
            work = partial(self._reply, request)
        if isinstance(request, Agenda):
            self._show_owner(request)
        queue = type(request), getattr(request, "job", "")
        return Admission(self.site.settings.min_cohort, self._deferred(queue, work))

    def offer(self) -> bytes:
        approvers = self._follower.approvers if self._follower else {}
        approved = {subject: approvers.get(subject, IN_CONFIG) for subject in self.site.subjects}
        return codec.encode(Holdings(approved, tuple(self._kept.values()), self._agenda))

    def problems(self) -> list[str]:
        return self._problems

    def on_bulletin(self, bulletin: Bulletin) -> None:
        raise ProtocolError("malformed", "training has no bulletins")

    def tick(self) -> float:
        if self._follower is None:
            return inf
        if monotonic() >= self._follow_at:
            self._follower.follow()
            self._follow_at, self.largest_task = monotonic() + _FOLLOW_EVERY, self._largest_task()
        return _FOLLOW_EVERY

    def close(self) -> None:
        if self._follower is not None:
            self._follower.close()
        self._approvals.close()
        if self._worker is None:
            self.site.ledger.close()
            return
        for future in self._queued.values():
            future.cancel()
        self._worker.submit(lambda: self.site.ledger.close())
        self._worker.shutdown()

    def _largest_task(self) -> int:
        approved = (each for each in self.site.subjects.values() if isinstance(each, ApprovedModel))
        sizes = (model.network.bundle.weights.nbytes for model in approved)
        return max(sizes, default=0) + _BESIDES_WEIGHTS

    def _show_owner(self, agenda: Agenda) -> None:
        try:
            known = {proposal.job for proposal in self._approvals.offers()}
            self._approvals.replace_offers(agenda.proposals)
        except OperationError as error:
            log.error("%s", error)
            raise Refused("this site can't write to its disk") from error
        for proposal in agenda.proposals:
            if proposal.job not in known and proposal.subject not in self.site.subjects:
                log.info("The job %r is on offer. `fedsense approve` shows it.", proposal.name)

    def _reply(
        self, request: Offer | Calibrate | Agenda | Survey | Evaluate | Delivery
    ) -> Contribution:
        site, reply = self.site, object()
        try:
            match request:
                case Offer():
                    self._note_reservation(request)
                    reply, self._problems = site.join(request), []
                case Calibrate():
                    self._note_reservation(request.offer)
                    reply = site.calibrate(request)
                case Survey():
                    reply = site.survey(request)
                case Evaluate():
                    reply = site.evaluate(request)
                case Delivery():
                    reply = self._keep(request)
                case Agenda():
                    site.ledger.give_back(but=request.keep)
                    self._may_reserve, self._problems = request.keep, []
                    self._agenda = messages.digest(request)
                    reply = self._accounts()
        except Refused as reason:
            reply, self._problems = Declined(str(reason)), [f"declined a job: {reason}"]
        return Contribution(codec.encode(reply))

    def _note_reservation(self, offer: Offer) -> None:
        """A request that outlived its job reserves anew. The agenda, sent again, undoes that."""
        if offer.job not in self._may_reserve:
            self._agenda = ""

    def _keep(self, delivery: Delivery) -> Accounts:
        model = self.site.finished(delivery)
        if self._state is not None:
            content = model.network.bundle.to_onnx(delivery.weights, delivery.calibration)
            origin = models.Origin(delivery.job, model.dataset)
            models.keep(self._state, delivery.name, content, origin)
            log.info("Kept the finished model %s.", models.path(self._state, delivery.name))
        self._kept = self._kept | {delivery.name: delivery.job}
        return self._accounts()

    def _accounts(self) -> Accounts:
        return Accounts(tuple(budget.accounts(self.site.ledger.charges(), self.site.settings)))

    def _train(self, task: Task, terms: Terms | None) -> Contribution:
        self._note_reservation(task.offer)
        reply, update = self.site.train(task, terms)
        if task.offer.masked:
            return Contribution(codec.encode(reply), update)
        return Contribution(codec.encode(Joined(reply.site_status, reply.deviation, update)))

    def _deferred(
        self, queue: tuple[type, str], work: Callable[[], Contribution]
    ) -> Callable[[], Contribution | None]:
        """Start `work` when first polled, in place of any of its `queue` that has yet to start."""
        future: Future[Contribution] | None = None

        def poll() -> Contribution | None:
            nonlocal future
            if self._worker is None:
                return work()
            if future is None:
                self._queued = {key: each for key, each in self._queued.items() if not each.done()}
                if queue in self._queued:
                    self._queued[queue].cancel()
                future = self._queued[queue] = self._worker.submit(work)
            if future.cancelled():
                raise Refused("a newer round took this one's place")
            return future.result() if future.done() else None

        def contribute() -> Contribution | None:
            try:
                return poll()
            except OperationError as error:  # such as a full disk: no record, so no upload
                log.error("%s", error)
                raise Refused("this site can't write to its disk") from error

        return contribute


def open_job(agent: Agent, settings: GatewaySettings, state: Path) -> TrainingJob:
    """Check what the config approves and read its records, so that a mistake shows at once."""
    Runtime(settings.provider, settings.threads)
    for dataset in settings.all_datasets.values():
        if not dataset.records.exists():
            raise InputError(f"{dataset.records}: there is no such file or folder of records")
    site = Site(agent.device, settings, {}, state / ledger.FILE, Randomness())
    worker = ThreadPoolExecutor(1, "training")
    budget.check_names(worker.submit(lambda: site.ledger.charges()).result(), settings)
    return TrainingJob(site, worker, state)


def _configured(reader: Reader) -> dict[str, ApprovedModel]:
    found: dict[str, ApprovedModel] = {}
    for name, dataset in reader.settings.all_datasets.items():
        for approval in dataset.approved:
            digest = approval.sha256.lower()
            if digest in found:
                raise InputError(f"{approval.bundle} is approved twice. It can use one dataset")
            if isinstance(
                model := reader.open(approval.bundle, digest, "bundle", name), ApprovedModel
            ):
                found[digest] = model
    return found
