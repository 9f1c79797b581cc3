"""What a site does with whatever an aggregator asks."""

import numpy as np
import pytest
from msgspec.structs import replace

from edge_agent.training.datasets import ApprovedModel
from edge_agent.training.ledger import Ledger, spends
from edge_agent.training.settings import Approval, GatewaySettings
from edge_agent.training.site import Site
from fedsense.errors import OperationError, ProtocolError
from fedsense.privacy import accounting
from fedsense.privacy.randomness import Randomness
from fedsense.privacy.summation import Refused, Terms
from fedsense.protocol import codec
from fedsense.training import step
from fedsense.training.messages import Assignment, Calibrate, Offer, Task
from fedsense.training.schedule import Schedule
from tests.training.clinics import network, patients

NET = network(idle_weights=40_000)
SCHEDULE = Schedule(steps=4)
OFFER = Offer(
    "job", NET.bundle.digest, SCHEDULE, SCHEDULE.base_multiplier(calibrated=False), masked=True
)
SHARED = replace(OFFER, colluders=1)


@pytest.fixture
def start(tmp_path):
    """Starts the site, or starts it again on the same ledger."""

    def site(**keys):
        settings = GatewaySettings(tmp_path, (Approval(tmp_path, NET.bundle.digest),), **keys)
        models = {NET.bundle.digest: ApprovedModel(NET, patients(200))}
        return Site(
            "a", settings, models, tmp_path / "ledger.db", Randomness(), accounting.calibrate
        )

    return site


def round_of(offer=OFFER, number=1, weight=1.0, quorum=9, **changes):
    task = Task(offer, number, NET.bundle.weights, np.ones(1), {"a": Assignment(weight, 99.0, 0.1)})
    terms = Terms("label", tuple("abcdefghij"), step.vector_length(NET.bundle), quorum)
    return task, replace(terms, **changes) if offer.masked else None


def train(site, task, terms):
    site.check(task, terms)
    return site.train(task, terms)[1]


def spread(update):
    return update[12:-3].std()


def plans(site):
    return [charge for charge in site.ledger.charges() if charge.purpose == "steps"]


def spent(folder):
    return accounting.epsilon(spends(Ledger(folder / "ledger.db").charges()), 1e-5)


@pytest.mark.parametrize("weight", [1.0, 0.01])
def test_the_noises_spread_is_what_the_ledger_says(start, weight):
    site = start()
    update = train(site, *round_of(weight=weight))
    (plan,) = plans(site)
    assert (plan.multiplier, plan.taken) == (OFFER.multiplier, 1)
    assert spread(update) == pytest.approx(weight * plan.multiplier, rel=0.02)


def test_each_local_step_has_its_own_noise_and_is_charged(start):
    site = start()
    update = train(site, *round_of(replace(OFFER, local_steps=2, proximal=0.5)))
    assert spread(update) == pytest.approx(OFFER.multiplier * (1 + 0.5**2) ** 0.5, rel=0.02)
    assert plans(site)[0].taken == 2


def test_an_offer_of_too_little_noise_changes_nothing(start):
    update = train(start(), *round_of(replace(OFFER, multiplier=0.3)))
    assert spread(update) == pytest.approx(OFFER.multiplier, rel=0.02)


def test_a_smaller_budget_means_more_noise_and_is_kept(start, tmp_path):
    site = start(epsilon=1.0)
    updates = [train(site, *round_of(number=n)) for n in range(4)]
    assert spread(updates[0]) > 2 * OFFER.multiplier
    assert 0.99 < spent(tmp_path) <= 1


def test_training_stops_at_the_budget_across_restarts_and_jobs(start, tmp_path):
    for number in range(4):
        train(start(), *round_of(number=number))
    with pytest.raises(Refused, match="budget for the job is spent"):
        train(start(), *round_of(number=4))
    with pytest.raises(Refused, match="too little is left"):
        start().join(replace(OFFER, job="another"))
    assert 2.99 < spent(tmp_path) <= 3


def test_switching_between_jobs_never_passes_the_budget(start, tmp_path):
    site, taken = start(epsilon=3.5), 0
    for number in range(6):
        try:
            train(site, *round_of(replace(OFFER, job="ab"[number % 2]), number))
        except Refused:
            continue
        taken += 1
    assert taken > 4
    assert spent(tmp_path) <= 3.5


def test_lowering_the_budget_in_mid_job_holds(start, tmp_path):
    train(start(), *round_of())
    site = start(epsilon=2.5)
    for number in range(2, 5):
        train(site, *round_of(number=number))
    assert 2.49 < spent(tmp_path) <= 2.5


def test_a_retry_sends_the_same_bytes_even_after_a_restart(start):
    first = train(start(), *round_of())
    site = start()
    assert train(site, *round_of()).tobytes() == first.tobytes()
    assert plans(site)[0].taken == 1


def test_a_job_gets_one_summary_of_scores_with_the_noise_that_was_charged(start, tmp_path):
    offer = replace(OFFER, calibrated=True)
    for number in range(4):
        train(start(), *round_of(offer, number))
    first = start().calibrate(Calibrate(offer, NET.bundle.weights))
    again = start().calibrate(Calibrate(offer, NET.bundle.weights + 1))
    assert first.update.tobytes() == again.update.tobytes()
    assert np.delete(first.update, [10, 31]).std() == pytest.approx(first.deviation, rel=0.4)
    assert accounting.Spend(first.deviation) in first.site_status.counts
    assert 2.99 < spent(tmp_path) <= 3
    with pytest.raises(Refused, match="doesn't fit the job"):
        start().calibrate(Calibrate(OFFER, NET.bundle.weights))


@pytest.mark.parametrize("fate", ["deleted", "emptied", "restored"])
def test_a_ledger_that_is_lost_or_restored_forgets_nothing(start, tmp_path, fate):
    path = tmp_path / "ledger.db"
    for number in range(4):
        site = start()
        train(site, *round_of(number=number))
        site.ledger.close()
        if number == 0:
            backup = path.read_bytes()
    path.unlink()
    if fate != "deleted":
        path.write_bytes(backup if fate == "restored" else b"")
    with pytest.raises(Refused, match="budget for the job is spent"):
        train(start(), *round_of(number=4))
    assert 2.99 < spent(tmp_path) <= 3


def test_an_empty_ledger_with_no_copy_is_refused(tmp_path):
    (tmp_path / "ledger.db").touch()
    with pytest.raises(OperationError, match="has spent is unknown"):
        Ledger(tmp_path / "ledger.db")


def test_no_class_can_be_sampled_past_the_schedules_rate():
    with pytest.raises(ProtocolError, match="balance"):
        codec.decode(codec.encode(replace(round_of()[0], balance=(1.0, 4.0))), Task)


def test_the_count_is_noisy_and_released_once(start):
    counts = {start().join(OFFER).site_status.records for _ in range(3)}
    assert len(counts) == 1
    others = [
        start(epsilon=9.0).join(replace(OFFER, job=str(n))).site_status.records for n in range(12)
    ]
    assert 8 < np.std(others) < 70


@pytest.mark.parametrize(
    ("keys", "offer", "quorum", "variance"),
    [
        ({"trust": "peers"}, SHARED, 9, 1 / 8),
        ({"trust": "peers"}, SHARED, 2, 1),
        ({"trust": "peers", "colluders": 3}, SHARED, 9, 1 - 5 / 8),
        ({"trust": "peers"}, replace(OFFER, colluders=0), 9, 1 - 7 / 9),
        ({"trust": "peers", "colluders": 5}, SHARED, 9, 1),  # past what the secure sum withstands
        ({"trust": "peers"}, OFFER, 9, 1),
        ({"trust": "peers"}, replace(SHARED, local_steps=2), 9, 2),
        ({"trust": "peers", "allow_unmasked": True}, replace(SHARED, masked=False), 9, 1),
        ({}, SHARED, 9, 1),
        ({"trust": "aggregator"}, OFFER, 9, 0),
        ({"trust": "aggregator"}, SHARED, 9, 1 / 8),  # its peers count on its share
        ({"trust": "aggregator", "allow_unmasked": True}, replace(OFFER, masked=False), 9, 1),
    ],
)
def test_a_site_adds_less_noise_only_as_its_own_settings_allow(
    start, keys, offer, quorum, variance
):
    update = train(start(**keys), *round_of(offer, quorum=quorum))
    assert spread(update) == pytest.approx(OFFER.multiplier * variance**0.5, rel=0.02)


def test_a_sum_too_coarse_to_keep_the_peers_noise_gets_the_full_noise(start):
    update = train(start(trust="peers"), *round_of(SHARED, bits=32, bound=1e9))
    assert spread(update) == pytest.approx(OFFER.multiplier, rel=0.02)


def test_a_share_is_not_shrunk_by_a_weight_nor_sent_twice(start):
    site = start(trust="peers")
    first, second = (train(site, *round_of(SHARED, weight=0.01)) for _ in range(2))
    assert spread(first) == pytest.approx(OFFER.multiplier / 8**0.5, rel=0.02)
    assert spread(first - second) == pytest.approx(spread(first) * 2**0.5, rel=0.03)
    assert plans(site)[0].taken == 2


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        (round_of(replace(OFFER, bundle="0" * 64)), "not approved"),
        (round_of(replace(OFFER, masked=False)), "allow_unmasked"),
        ((round_of()[0], None), "not the one that the job offered"),
        (round_of(bound=1.0), "bound"),
        ((replace(round_of()[0], thresholds=np.array([1e-30])), round_of()[1]), "thresholds"),
        ((replace(round_of()[0], weights=np.zeros(3, np.float32)), round_of()[1]), "fit"),
    ],
)
def test_refusals_spend_no_step(start, asked, message):
    site = start()
    with pytest.raises(Refused, match=message):
        train(site, *asked)
    assert not any(plan.taken for plan in plans(site))
