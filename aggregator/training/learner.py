"""One job's model: its progress round by round, saved before anything is published."""

import hashlib
import sqlite3
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from aggregator.training import state, submissions
from aggregator.training.lifecycle import OPEN, JobState
from aggregator.training.materials import Materials
from aggregator.training.own_epoch import OwnEpoch
from aggregator.training.roster import Roster
from aggregator.training.settings import JobSettings
from aggregator.training.state import RoundRecord
from fedsense.arrays import Floats
from fedsense.errors import ProtocolError
from fedsense.privacy import accounting
from fedsense.privacy.randomness import Randomness
from fedsense.protocol import codec
from fedsense.storage import database, files
from fedsense.timeline.clock import Clock
from fedsense.training import aggregation, calibration
from fedsense.training.aggregation import SiteTurn
from fedsense.training.messages import Joined, Reply
from fedsense.training.network import NeuralNetwork
from fedsense.training.progress import Optimiser, Progress
from fedsense.training.records import Records

_VALIDATIONS = 40  # in a job, evenly spaced
_SCORED_AT_ONCE = 256


class Learner:
    """Starts a submitted job, or takes it up where the last saved round left it."""

    def __init__(
        self,
        settings: JobSettings,
        materials: Materials,
        db: sqlite3.Connection,
        folder: Path,
        clock: Clock,
        rng: Randomness,
    ) -> None:
        self.settings, self.network, self.db, self.rng = settings, materials.network, db, rng
        self._validation, self._folder, self._clock = materials.validation, folder, clock
        self.record, job = state.job(db, settings.name), submissions.named(db, settings.name)
        self.state, self.detail, self.has_started = job.state, job.detail, job.started is not None
        classified = self.network.bundle.schema.task == "classification"
        known = state.site_histories(db, settings.name)
        self.roster = Roster(settings, self.record.offer, known, settings.balance and classified)
        self.progress = state.checkpoint(db, settings.name) or Progress.start(self.network.bundle)
        self.optimiser = Optimiser(
            settings.method, self.record.rounds, settings.pace, settings.window
        )
        self._own = None
        if materials.own is not None and not self.ended:
            self._own = OwnEpoch(self.network, materials.own, self.record, rng)
        self.save()

    @property
    def ended(self) -> bool:
        return self.state not in OPEN

    def learn(
        self, parts: Mapping[str, SiteTurn], masked_sum: Floats | None, scores: Mapping[str, float]
    ) -> None:
        """Take a round's updates. The new weights, and the noise on them, are saved in one step."""
        for site, part in parts.items():
            self.roster.heard(site, part.reply)
            self.roster.counted(site, part, scores.get(site, 0.0), self.progress.round + 1)
        worst = min(scores.get(site, 0.0) for site in parts)
        progress = self.advance(list(parts.values()), masked_sum, worst)
        row = RoundRecord(
            number=progress.round,
            time=self._clock.time(),
            sites=len(parts),
            loss=max(0.0, progress.loss),
            accuracy=min(1.0, max(0.0, progress.accuracy)),
            validation_accuracy=self._validate(progress),
            epsilon=self.worst_epsilon(),
        )
        self.record.round = progress.round
        with database.transaction(self.db):
            state.save_round(self.db, self.record.name, row, progress)
            self.save()
        self.progress = progress

    def advance(
        self, parts: list[SiteTurn], masked_sum: Floats | None, worst_score: float
    ) -> Progress:
        steps = self.record.offer.local_steps
        total = aggregation.combine(parts, masked_sum, self.settings.method, steps, self.rng)
        progress = self.optimiser.advance(self.progress, total)
        if self._own is None:
            return progress
        return self._own.run(progress, self.optimiser, total, parts, worst_score)

    def calibrate(self, replies: Sequence[Joined]) -> None:
        """Fit the model's calibration to the sites' summaries. `end` then saves it."""
        schema = self.network.bundle.schema
        sums = [reply.update for reply in replies if reply.update is not None]
        deviations = [reply.deviation for reply in replies]
        if self.settings.method.centre is None:
            fitted = calibration.fit(schema, sums, deviations)
        else:
            pairs = zip(sums, deviations, strict=True)
            fitted = calibration.median([calibration.fit(schema, [s], [d]) for s, d in pairs])
        self.record.calibration = fitted
        self.record.quantiles = calibration.quantiles(schema, sums, deviations, fitted)

    def read(self, release: bytes) -> Reply:
        """A site's reply, or `ProtocolError`."""
        reply: Reply = codec.decode(release, Reply)
        classes = len(self.network.bundle.schema.classes)
        if isinstance(reply, Joined) and len(reply.site_status.classes) != classes:
            raise ProtocolError("malformed", "the counts don't fit the model's classes")
        return reply

    def model(self) -> bytes:
        return self.network.bundle.to_onnx(self.progress.average, self.record.calibration)

    def worst_epsilon(self) -> float | None:
        offer = self.record.offer
        spent = [site_history.sent(offer) for site_history in self.roster.site_histories.values()]
        epsilons = [accounting.finite_epsilon(spends, offer.schedule.delta) for spends in spent]
        return None if None in epsilons else max(epsilon or 0.0 for epsilon in epsilons)

    def mark(self, job_state: JobState, detail: str = "") -> None:
        """Say how the job stands, unless it has been cancelled meanwhile."""
        if (job_state, detail) != (self.state, self.detail):
            submissions.move(self.db, self.record.name, job_state, detail, self._clock.time())
            now = submissions.named(self.db, self.record.name)
            self.state, self.detail = now.state, now.detail
            self.has_started = now.started is not None

    def end(self, job_state: JobState, detail: str = "") -> None:
        """Write the model, and only then say that the job has ended."""
        self.mark("running" if self.progress.round else "waiting")
        if self.progress.round and not self.ended:
            path, model = state.model_file(self._folder, self.record.name), self.model()
            path.parent.mkdir(exist_ok=True)
            files.write_bytes(path, model)
            self.record.model_digest = hashlib.sha256(model).hexdigest()
        self.save()
        self.mark(job_state, detail)

    def save(self) -> None:
        self.record.updated = self._clock.time()
        state.save(self.db, self.record, self.roster.site_histories)

    def _validate(self, progress: Progress) -> float | None:
        left, spacing = self.record.rounds - progress.round, -(-self.record.rounds // _VALIDATIONS)
        if self._validation is None or left % spacing:
            return None
        scores = all_scores(self.network, progress.average, self._validation)
        return float(np.mean(scores.argmax(axis=1) == self._validation.labels))


def all_scores(network: NeuralNetwork, weights: Floats, inputs: Records) -> Floats:
    """Logits, (records, classes)."""
    parts = np.array_split(np.arange(len(inputs)), 1 + len(inputs) // _SCORED_AT_ONCE)
    return np.concatenate([network.scores(weights, inputs.batch(part)) for part in parts])
