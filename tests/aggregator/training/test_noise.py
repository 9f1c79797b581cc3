"""The noise that the aggregator adds, measured on the totals of real federations."""

from functools import partial

import numpy as np
import pytest

from aggregator.training import queries, scores
from fedsense.privacy import accounting
from fedsense.privacy.accounting import Spend
from fedsense.privacy.randomness import Randomness
from fedsense.training import aggregation, noise
from fedsense.training.messages import Assignment, Joined, SiteStatus
from fedsense.training.strategies import STRATEGIES
from sim.training.federation import Clinic
from tests.training.clinics import clinics, federate, network, patients

NET = network(idle_weights=40_000)
IDLE = slice(12, -3)


@pytest.fixture
def rounds(monkeypatch):
    """Each round's parts, what the aggregator was given, and the total that it made of them."""
    seen, combine = [], aggregation.combine

    def spy(parts, masked_sum, *rest):
        total = combine(parts, masked_sum, *rest)
        given = sum(part.reply.update for part in parts) if masked_sum is None else masked_sum
        seen.append((parts, given[IDLE], total.vector[IDLE]))
        return total

    monkeypatch.setattr(aggregation, "combine", spy)
    return seen


def scored(*values, **keys):
    return [Clinic(patients(300, n), score, **keys) for n, score in enumerate(values)]


@pytest.mark.parametrize("strategy", ["fedavg", "fedprox", "fedadam", "fedyogi"])
@pytest.mark.parametrize("secure_sum", [True, False])
def test_added_noise_is_what_the_scores_call_for_from_round_one(
    tmp_path, rounds, strategy, secure_sum
):
    keys = {"strategy": strategy, "secure_sum": secure_sum}
    with federate(tmp_path, scored(1.0, 0.5, None), NET, **keys) as federation:
        federation.run_round()
    (parts, given, total), offer = rounds[0], federation.learner.record.offer
    base = offer.multiplier
    weights = np.array([part.assignment.weight for part in parts])
    multipliers = base + np.array([0, 0.5, 1])  # the site with no score counts as 0
    missing = offer.local_steps * weights**2 @ (multipliers**2 - base**2)
    assert (total - given).std() == pytest.approx(missing**0.5, rel=0.02)
    assert weights == pytest.approx((base / multipliers) ** 2, rel=0.25)


def test_fedmedian_noises_each_update_before_the_median(tmp_path, rounds):
    with federate(tmp_path, scored(0.25), NET, strategy="fedmedian") as federation:
        federation.run_round()
    assert rounds[0][2].std() == pytest.approx(
        federation.learner.record.offer.multiplier + 0.75, rel=0.02
    )


def test_sites_that_trust_the_aggregator_get_their_base_noise_from_it(tmp_path, rounds):
    with federate(tmp_path, scored(1.0, 1.0, 1.0, trust="aggregator"), NET) as federation:
        federation.run()
    assert not rounds[0][1].any()
    assert rounds[0][2].std() == pytest.approx(federation.learner.record.offer.multiplier, rel=0.02)
    for site in queries.sites(tmp_path, "simulation"):
        assert site.epsilon_aggregator is None
        assert 2.99 < site.epsilon_model <= 3


@pytest.mark.parametrize(("dropouts", "variance"), [(0, 6 / 4), (1, 5 / 4), (2, None)])
def test_shared_noise_covers_the_stated_dropouts_and_no_more(tmp_path, rounds, dropouts, variance):
    with federate(tmp_path, clinics(6, trust="peers"), NET, shared_noise={}) as federation:
        gone = list(federation.agents.values())[:dropouts]
        network = federation.transport.network
        network.tap = lambda node, _, sent: [] if node in gone and len(sent) > 10**5 else [sent]
        groups = federation.aggregator.rounds.groups.values()
        network.run(lambda: rounds or any(group.abandoned for group in groups))
    if variance is None:
        assert not rounds
    else:  # one site of the five may collude, and the other four make up the base
        base = federation.learner.record.offer.multiplier
        assert rounds[0][1].std() == pytest.approx(base * variance**0.5, rel=0.02)


def test_the_total_hides_each_share_of_noise_when_sites_are_weighted_unequally(tmp_path, rounds):
    """The aggregator, told a colluder's upload, works out all it can of one honest site's.

    Uploads lie on grids, so only some pairs of values add up to the total that it was given.
    The variance of its best estimate gives the Fisher information, and so the real multiplier.
    """
    members = scored(1.0, 0.9, 1.0, trust="peers")
    with federate(tmp_path, members, NET, shared_noise={"dropouts": 0}, rounds=160) as federation:
        uploads = {}
        for site in federation.sites.values():
            site.update = partial(_recording, site.update, uploads, site.name)
        federation.run_round()
    first, second, colluder = (uploads[name][IDLE].astype(float) for name in sorted(uploads))
    totals = (rounds[0][1] - colluder)[:1000, None]
    rounding = np.abs(totals[:, 0] - (first + second)[:1000]).max() + 1e-6
    first_grid, second_grid = (np.ptp(u) / round(np.ptp(u) / _gap(u)) for u in (first, second))
    guesses = first_grid * np.arange(-4 * first.std() // first_grid, 4 * first.std() // first_grid)
    rests = totals - guesses
    possible = np.abs(rests - second_grid * np.rint(rests / second_grid)) <= 2 * rounding
    chances = possible * np.exp(-(guesses**2 / first.var() + rests**2 / second.var()) / 2)
    estimates = chances @ guesses / chances.sum(axis=1).clip(1e-300)
    multiplier = first.var() / estimates.std() / rounds[0][0][0].assignment.weight
    assert rounds[0][0][1].assignment.weight < 0.97
    assert multiplier > 0.95 * federation.learner.record.offer.multiplier


def _recording(update, uploads, name, *args):
    uploads[name] = update(*args)
    return uploads[name]


def _gap(values):
    gaps = np.diff(np.unique(values))
    return gaps[gaps < 1.5 * gaps.min()].mean()


@pytest.mark.parametrize(("trust", "bytes_each"), [("nobody", 4), ("aggregator", 8)])
def test_an_update_with_no_noise_yet_is_not_rounded_to_32_bits(tmp_path, trust, bytes_each):
    with federate(tmp_path, scored(1.0, 1.0, trust=trust), NET) as federation:
        federation.run_round()
    assert federation.agents["site-01"].link.bytes_sent // 40_000 == bytes_each


def test_sites_with_different_settings_share_a_job(tmp_path, rounds):
    members = [
        Clinic(patients(300), 1.0),
        Clinic(patients(300), 0.5),
        Clinic(patients(300), 1.0, "aggregator"),
        Clinic(patients(300), 1.0, "peers"),
        Clinic(patients(300), 1.0, budget=1.5),
    ]
    with federate(tmp_path, members, NET, shared_noise={}) as federation:
        federation.run()
    full, middling, trusting, sharing, strict = queries.sites(tmp_path, "simulation")
    base = federation.learner.record.offer.multiplier
    assert 2.99 < full.epsilon_aggregator == full.epsilon_model == sharing.epsilon_aggregator <= 3
    assert middling.epsilon_aggregator == full.epsilon_aggregator
    assert middling.epsilon_model == accounting.epsilon(
        [Spend(30, steps=2), Spend(6), Spend(base + 0.5, 0.25, 8)], 1e-5
    )
    assert (trusting.epsilon_aggregator, trusting.epsilon_model) == (None, full.epsilon_model)
    assert 1.49 < strict.spent == strict.epsilon_aggregator <= strict.budget == 1.5


def test_a_new_score_counts_from_the_next_round(tmp_path):
    with federate(tmp_path, scored(0.0, 1.0)) as federation:
        for _ in range(3):
            federation.run_round()
        federation.transport.network.run(
            lambda: federation.learner.roster.site_histories["site-01"].turns == 4
        )
        scores.record(tmp_path, "site-01", 1.0)
        federation.run()
    base = federation.learner.record.offer.multiplier
    published = [Spend(30, steps=2), Spend(6), Spend(base + 1, 0.25, 4), Spend(base, 0.25, 4)]
    assert queries.sites(tmp_path, "simulation")[0].epsilon_model == accounting.epsilon(
        published, 1e-5
    )


def test_noise_after_several_local_steps_earns_no_smaller_epsilon(tmp_path):
    with federate(tmp_path, scored(0.0, 0.0), strategy="fedprox", rounds=3) as federation:
        federation.run()
    site = queries.sites(tmp_path, "simulation")[0]
    assert site.epsilon_model == site.epsilon_aggregator


def site_status(records):
    return SiteStatus("nobody", 2.0, records, (), 30.0, 1, (), (), (), 2, 3.0, 1e-5)


@pytest.mark.parametrize(("strategy", "most"), [("fedavg", 100), ("fedmedian", 7)])
def test_an_outsized_update_is_clipped(strategy, most):
    updates = np.ones((3, 16), np.float32) * np.float32([[1], [2], [1e30]])
    parts = [
        aggregation.SiteTurn(Assignment(1, 50, 1), Joined(site_status(100), 2.0, update), 2.0, 25)
        for update in updates
    ]
    total = aggregation.combine(parts, None, STRATEGIES[strategy], 1, Randomness())
    assert 3 < total.vector.min() <= total.vector.max() < most


@pytest.mark.parametrize(("count", "multiplier"), [(100, 2.0), (5000, 9.0), (50_000, 3.0)])
def test_a_further_site_never_lowers_the_ratio_of_signal_to_noise(count, multiplier):
    def ratio(counts, multipliers):
        weights = noise.weights(dict(enumerate(multipliers)), dict(enumerate(counts)))
        weights = np.array(list(weights.values()))
        return weights @ counts / np.linalg.norm(weights * multipliers)

    assert ratio([5000, 4000, count], [2.0, 2.0, multiplier]) > ratio([5000, 4000], [2.0, 2.0])


def test_counts_that_differ_only_by_their_noise_are_taken_as_equal():
    assert set(noise.record_counts({"a": site_status(20), "b": site_status(60)}).values()) == {40}
    unequal = noise.record_counts({"a": site_status(-20), "b": site_status(9000)})
    assert 0 < unequal["a"] < 30 < 8990 < unequal["b"]
