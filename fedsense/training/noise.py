"""Who adds which noise, and how much each site's update then counts.

A site whose update has weight w moves the total by at most w for each record, so its guarantee at
multiplier z needs noise of deviation w z in that total. It adds all of that itself, or counts on
its peers' shares, or leaves it to the aggregator. The aggregator then adds what scores call for.
"""

from collections.abc import Iterable, Mapping
from math import sqrt

import numpy as np

from fedsense.privacy.secure_sum import colluders_withstood, resolution
from fedsense.privacy.summation import Terms
from fedsense.training.compliance import noise_multiplier
from fedsense.training.messages import SMALLEST_WEIGHT, Offer, SiteStatus, Trust

_FINENESS = 64  # steps of a sum's fixed point to a share of noise, at least


def trust_in(offer: Offer, trust: Trust) -> Trust:
    """What a site's `trust` setting comes to in this job.

    Others' noise protects it only inside a masked sum, and only with one local step: a second step
    would start from weights that its records had moved with too little noise.
    """
    if not offer.masked or offer.local_steps > 1 or (trust == "peers" and offer.colluders is None):
        return "nobody"
    return trust


def share(offer: Offer, quorum: int) -> float:
    """The deviation that every site adds at least, so that the honest ones' make up the base."""
    if offer.colluders is None:
        return 0.0
    return offer.multiplier / sqrt(max(1, quorum - offer.colluders))


def keeps_shares(offer: Offer, terms: Terms) -> bool:
    """Whether the sum is fine enough. A coarse one would round the peers' noise away."""
    return offer.colluders is None or _FINENESS * resolution(terms) <= share(offer, terms.quorum)


def site_deviation(offer: Offer, terms: Terms, trust: Trust, colluders: int, need: float) -> float:
    """The noise that a site with these settings adds, when its guarantee takes `need` in all."""
    least, trust = share(offer, terms.quorum), trust_in(offer, trust)
    if trust == "aggregator":
        return least
    peers = 0
    if (
        trust == "peers"
        and keeps_shares(offer, terms)
        and colluders <= colluders_withstood(terms.quorum)
    ):
        peers = terms.quorum - colluders - 1
    return sqrt(max(least**2, need**2 - peers * least**2))


def scored_multiplier(site_status: SiteStatus, score: float, base: float) -> float:
    """A site's multiplier in what the aggregator publishes."""
    return max(site_status.multiplier, noise_multiplier(score, base))


def missing_deviation(sites: Iterable[tuple[SiteStatus, float, float]]) -> float:
    """What the aggregator adds to one step of these (status, weight, scored multiplier) sites.

    Each site's compliance noise is added in full. The base noise of the sites that trust the
    aggregator is added once, at the largest of their needs, as one draw hides them all.
    """
    compliance = base = 0.0
    for site_status, weight, multiplier in sites:
        compliance += weight**2 * (multiplier**2 - site_status.multiplier**2)
        if site_status.trust == "aggregator":
            base = max(base, (weight * site_status.multiplier) ** 2)
    return sqrt(compliance + base)


def record_counts(site_statuses: Mapping[str, SiteStatus]) -> dict[str, float]:
    """The noisy counts, drawn toward their mean as far as noise explains their spread."""
    counts = np.array([site_status.records for site_status in site_statuses.values()])
    noise = np.array([site_status.count_noise for site_status in site_statuses.values()])
    real_variance = max(0.0, counts.var() - np.mean(noise**2))
    shrunk = counts.mean() + (counts - counts.mean()) * real_variance / (real_variance + noise**2)
    floor = noise / sqrt(len(counts))  # a count within its error of zero is not known to be less
    return dict(zip(site_statuses, np.maximum(shrunk, floor).tolist(), strict=True))


def weights(multipliers: Mapping[str, float], counts: Mapping[str, float]) -> dict[str, float]:
    """Weights of up to 1 in proportion to count / multiplier^2.

    A site's sum is its count times the mean gradient, plus noise. These weights give the total the
    best ratio of signal to noise, and no further site can lower that ratio.
    """
    merits = {site: counts[site] / multiplier**2 for site, multiplier in multipliers.items()}
    best = max(merits.values())
    return {site: max(SMALLEST_WEIGHT, merit / best) for site, merit in merits.items()}
