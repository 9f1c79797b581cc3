"""The end of a training job: asking the sites that trained the model for their summaries."""

from collections.abc import Mapping
from math import inf

from aggregator.training.gateways import ASK_AGAIN, Gateways
from aggregator.training.learner import Learner
from fedsense.errors import ProtocolError
from fedsense.privacy.accounting import SMALLEST_MULTIPLIER
from fedsense.training import calibration
from fedsense.training.messages import KIND, Calibrate, Joined, Reply


class Calibrating:
    """It waits for one summary for as long as that takes, and the job's timeout for the rest."""

    def __init__(self, gateways: Gateways, learner: Learner) -> None:
        self._gateways, self._learner, self._clock = gateways, learner, gateways.host.clock
        self.group = f"{KIND} {learner.record.name} (calibration)"
        self.asking = False
        self._replies: dict[str, Reply] = {}
        self._deadline, self._retry_at = inf, -inf

    def summaries(self, timeout: float) -> list[Joined] | None:
        """Ask for those that are missing, and return None until there is no more to wait for."""
        learner, offer, now = self._learner, self._learner.record.offer, self._clock.monotonic()
        self._deadline = min(self._deadline, now + learner.settings.timeout)
        trained = (
            site
            for site, site_history in learner.roster.site_histories.items()
            if site_history.rounds
        )
        missing = [site for site in trained if site not in self._replies and offer.calibrated]
        given = [reply for reply in self._replies.values() if isinstance(reply, Joined)]
        if self.asking:
            return None
        if not missing or (given and now >= self._deadline):
            return given
        if now >= self._retry_at and (sites := self._gateways.available(missing, offer.bundle)):
            for site in sites:
                learner.roster.site_histories[site].asked_to_calibrate = True
            learner.save()
            self.asking, request = True, Calibrate(offer, learner.progress.average)
            self._gateways.ask(self.group, sites, request, self._read, self._answered, timeout)
        return None

    def _read(self, site: str, release: bytes) -> Reply:
        reply, schema = self._learner.read(release), self._learner.network.bundle.schema
        if isinstance(reply, Joined) and (
            reply.update is None
            or reply.update.shape != (calibration.summary_length(schema),)
            or reply.deviation < SMALLEST_MULTIPLIER
        ):
            raise ProtocolError("malformed", "the summary doesn't fit the model")
        return reply

    def _answered(self, replies: Mapping[str, Reply]) -> None:
        self.asking, self._retry_at = False, self._clock.monotonic() + ASK_AGAIN
        for site, reply in replies.items():
            self._learner.roster.heard(site, reply)
            self._replies[site] = reply
