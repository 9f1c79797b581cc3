"""A job's sites: who has joined, whose turn it is, and what each is asked to do."""

from collections.abc import Callable, Collection, Mapping, Sequence
from math import sqrt

from aggregator.training.settings import JobSettings
from aggregator.training.state import SiteHistory
from fedsense.privacy import accounting
from fedsense.privacy.accounting import Spend
from fedsense.privacy.randomness import Randomness
from fedsense.training import balance, noise
from fedsense.training.aggregation import SiteTurn
from fedsense.training.messages import Assignment, Declined, Joined, Offer, Reply, SiteStatus
from fedsense.training.progress import Optimiser

_SLACK = 4.0  # standard deviations by which a count, or a sample's size, may be out


class Roster:
    def __init__(
        self, settings: JobSettings, offer: Offer, known: Mapping[str, SiteHistory], balanced: bool
    ) -> None:
        self._settings, self._offer, self._balanced = settings, offer, balanced
        self.site_histories = {site: SiteHistory() for site in settings.sites} | dict(known)
        self.ready: set[str] = set()
        """Sites that answered the last thing they were asked. The others get the offer again."""

    @property
    def site_statuses(self) -> dict[str, SiteStatus]:
        return {
            site: m.site_status
            for site, m in self.site_histories.items()
            if m.site_status is not None
        }

    def heard(self, site: str, reply: Reply) -> None:
        site_history = self.site_histories[site]
        if isinstance(reply, Declined):
            site_history.declined = reply.reason
            return
        site_history.site_status, site_history.declined, site_history.unanswered = (
            reply.site_status,
            None,
            0,
        )
        site_history.trusted |= reply.site_status.trust == "aggregator"
        self.ready.add(site)

    def asked(self, sites: Collection[str]) -> None:
        """From now on these sites may have spent a round's steps, whether or not they are heard."""
        self.ready.difference_update(sites)
        for site in sites:
            self.site_histories[site].turns += 1
            self.site_histories[site].unanswered += self._offer.local_steps

    def counted(self, site: str, part: SiteTurn, score: float, number: int) -> None:
        """Note an update that is now in the model."""
        site_history, offer = self.site_histories[site], self._offer
        # Noise added after a site's last local step does nothing to hide its earlier steps.
        hidden_by = part.multiplier if offer.local_steps == 1 else part.reply.site_status.multiplier
        spend = Spend(hidden_by, offer.schedule.sample_rate, offer.local_steps)
        site_history.published = accounting.merged([*site_history.published, spend])
        site_history.score, site_history.multiplier, site_history.last_round = (
            score,
            part.multiplier,
            number,
        )
        site_history.weight, site_history.rounds = part.assignment.weight, site_history.rounds + 1

    def exhausted(self, site: str) -> bool:
        site_status = self.site_histories[site].site_status
        return site_status is not None and site_status.steps_left < self._offer.local_steps

    def choose(self, online: Collection[str], rng: Randomness) -> list[str]:
        """The sites for a round: those with the fewest turns so far, and among equals by lot."""
        able = [s for s in sorted(self.ready) if s in online and not self.exhausted(s)]
        lots = dict(zip(able, rng.words(len(able)).tolist(), strict=True))
        able.sort(key=lambda site: (self.site_histories[site].turns, lots[site]))
        site_statuses = self.site_statuses
        while self._offer.masked:
            most = self._largest_quorum(min(len(able), self._settings.cohort))
            willing = [site for site in able if site_statuses[site].min_cohort <= most]
            if willing == able:
                break
            able = willing
        return sorted(able[: self._settings.cohort])

    def quorum(self, chosen: Sequence[str]) -> int:
        if self._settings.shared_noise:
            return self._largest_quorum(len(chosen))
        site_statuses = self.site_statuses
        cohorts = [site_statuses[site].min_cohort for site in chosen if self._offer.masked]
        return max([self._settings.least_sum, *cohorts])

    def class_shares(self) -> tuple[tuple[float, ...], float]:
        """`Task.balance`, and the share of the records that it leaves to be sampled."""
        if not self._balanced:
            return (), 1.0
        shares, kept = balance.shares(self.site_statuses.values())
        return tuple(shares.tolist()), kept

    def parts(
        self, scores: Mapping[str, float], optimiser: Optimiser, size: int
    ) -> dict[str, SiteTurn]:
        """What each site would be asked in a round, and the reply that its status predicts."""
        offer, site_statuses = self._offer, self.site_statuses
        rate, counts = offer.schedule.sample_rate, noise.record_counts(site_statuses)
        multipliers = {
            site: noise.scored_multiplier(site_status, scores.get(site, 0.0), offer.multiplier)
            for site, site_status in site_statuses.items()
        }
        # A small site's weight is lowered to spare the total its noise. Where its noise is shared
        # or pooled, that would spare nothing.
        sizes = {
            site: counts[site]
            if site_status.trust == "nobody" and offer.colluders is None
            else max(counts.values())
            for site, site_status in site_statuses.items()
        }
        parts, (_, kept) = {}, self.class_shares()
        for site, weight in noise.weights(multipliers, sizes).items():
            site_status, records = site_statuses[site], rate * kept * counts[site]
            most = rate * max(0.0, site_status.records + _SLACK * site_status.count_noise) + 1
            assignment = Assignment(
                weight=weight,
                radius=most + _SLACK * sqrt(most),
                step_size=optimiser.step_size(size, records, site_status.multiplier),
            )
            # No site adds more than its full noise, or than a share that is the whole base.
            shared = 0.0 if offer.colluders is None else offer.multiplier
            reply = Joined(site_status, max(weight * site_status.multiplier, shared))
            parts[site] = SiteTurn(assignment, reply, multipliers[site], records)
        return parts

    def awaited(self, absence: Callable[[str], str | None]) -> str:
        """Why each site that can't be in a round can't. `absence` says why one is not there."""
        reasons = []
        for site in self._settings.sites:
            site_history = self.site_histories[site]
            if site_history.declined:
                reasons.append(f"{site} declined: {site_history.declined}")
            elif self.exhausted(site):
                reasons.append(f"{site} has spent its budget for this job")
            elif reason := absence(site):
                reasons.append(reason)
            elif site not in self.ready or site_history.site_status is None:
                reasons.append(f"{site} has not answered yet")
            elif (
                self._offer.masked
                and site_history.site_status.min_cohort > self._settings.least_sum
            ):
                reasons.append(
                    f"{site} joins only sums of {site_history.site_status.min_cohort} sites"
                )
        return "; ".join(reasons)

    def _largest_quorum(self, cohort: int) -> int:
        shared = self._settings.shared_noise
        return cohort - (shared.dropouts if shared else 0)
