"""Keeps a running site in step with its owner's approvals, reading data off the network loop."""

import logging
from concurrent.futures import Executor, Future

from edge_agent.training.approvals import Approvals, Decision
from edge_agent.training.datasets import ApprovedModel, Reader, Surveyed
from edge_agent.training.site import Site

IN_CONFIG = "its config"

log = logging.getLogger(__name__)


class JobFollower:
    """Keeps a site in step with the jobs that its owner approves.

    The site's present subjects are those that its config approves, and always stay.

    An approval that is given while the gateway runs brings its dataset's settings with it, so the
    gateway reads the data just as `fedsense approve` did, with no restart.
    """

    def __init__(self, site: Site, approvals: Approvals, reader: Reader, loader: Executor) -> None:
        self._site, self._approvals, self._reader, self._loader = site, approvals, reader, loader
        self._configured = dict(site.subjects)
        self._before_start = len(approvals.history())
        self._loads: dict[Decision, Future[ApprovedModel | Surveyed | None]] = {}
        self.approvers: dict[str, str] = {}
        """Who approved each subject that is ready, where the config didn't."""

    def follow(self) -> None:
        wanted = self._approvals.in_force().values()
        for withdrawn in self._loads.keys() - wanted:
            self._loads.pop(withdrawn).cancel()
        for decision in wanted:
            if decision not in self._loads:
                self._loads[decision] = self._loader.submit(self._open, decision)
        done = {decision: load.result() for decision, load in self._loads.items() if load.done()}
        ready = {decision.subject: opened for decision, opened in done.items() if opened}
        self.approvers = {decision.subject: decision.by for decision in done if done[decision]}
        self._site.subjects = self._configured | ready

    def close(self) -> None:
        self._loader.shutdown(cancel_futures=True)

    def _open(self, decision: Decision) -> ApprovedModel | Surveyed | None:
        path, subject = self._approvals.copy_of(decision.subject), decision.subject
        try:
            if decision.id > self._before_start:
                own = decision.dataset_settings
                self._site.settings = self._site.settings.with_dataset(decision.dataset, own)
            reader = self._reader._replace(settings=self._site.settings)
            return reader.open(path, subject, decision.kind, decision.dataset)
        except Exception as error:  # one bad approval must not stop the gateway at every start
            log.error(
                "The approval of %s can't be used until it is given again. %s", subject, error
            )
            return None
