"""What the collector can't learn, and what a device won't do."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from scipy.sparse.csgraph import connected_components
from scipy.stats import chisquare

from fedsense.errors import ProtocolError
from fedsense.privacy.identity import Issuer
from fedsense.privacy.randomness import Randomness
from fedsense.privacy.secure_sum import SecureContributor, fixed_point, masks, sharing
from fedsense.privacy.secure_sum.messages import Advert, DealtShares, Opening, Roll, Survivors
from fedsense.privacy.secure_sum.ring import REACH, Ring
from fedsense.privacy.summation import UPLOAD, Abandoned, Refused
from fedsense.protocol import codec
from tests.privacy.secure_sum.harness import ISSUER, STAGES, Sum, identity


def learnt_seeds(run, device):
    """The device's key seed and self seed, each None unless the collector's messages give it."""
    ring = Ring(run.devices, ISSUER.authority)
    seat, advert = ring.devices.index(device), codec.decode(run.heard["advertise"][device], Advert)
    shares = {}
    for place, peer in enumerate(ring.neighbours(seat)):
        if reply := run.heard["unmask"].get(ring.devices[peer]):
            shares[place] = codec.decode(reply, Opening).shares[ring.neighbours(peer).index(seat)]
    tests = (
        lambda seed: masks.mask_key(masks.private_key(seed)) == advert.mask_key,
        lambda seed: masks.commitment(seed) == advert.commitment,
    )
    return [sharing.rebuild(shares, ring.threshold, test) for test in tests]


def looks_uniform(words):
    return chisquare(np.bincount(words.view(np.uint8), minlength=256)).pvalue > 1e-4


@settings(max_examples=8)
@given(st.integers(4, 40), st.integers(0, 99))
def test_an_upload_that_comes_after_its_sender_was_dropped_stays_masked(size, seed):
    run = Sum(size, seed=seed, length=1000, bound=1.0).until(UPLOAD)
    late, ring = run.devices[0], Ring(run.devices, ISSUER.authority)
    run.vectors[late][:] = 0
    upload = run.reply(late)
    run.step(silent=[late])
    with pytest.raises(ProtocolError, match="stale"):
        run.collector.accept(late, upload)
    with pytest.raises(Refused, match="not in the sum"):
        run.reply(late, run.request(run.devices[1]))
    assert late not in run.finish().devices

    key_seed, self_seed = learnt_seeds(run, late)
    assert self_seed is None
    words, key = np.frombuffer(upload, "<i8").copy(), masks.private_key(key_seed)
    for peer in ring.neighbours(0):
        advert = codec.decode(run.heard["advertise"][run.devices[peer]], Advert)
        masks.apply([masks.pair_mask(masks.agree(key, advert.mask_key), peer, 0)], words)
    assert looks_uniform(words)
    # The control: that one seed, which never left the device, is all that was missing.
    masks.apply([masks.self_mask(run.contributors[late]._self_seed, added=False)], words)
    assert not words.any()


def test_a_survivor_stays_masked_once_its_self_seed_is_known():
    run = Sum(5, length=1000, bound=1.0)
    device = run.devices[0]
    run.vectors[device][:] = 0
    run.finish()
    key_seed, self_seed = learnt_seeds(run, device)
    assert key_seed is None
    words = np.frombuffer(run.heard[UPLOAD][device], "<i8").copy()
    masks.apply([masks.self_mask(self_seed, added=False)], words)
    assert looks_uniform(words)
    assert not looks_uniform(fixed_point.encode(run.vectors[device], run.terms))


def test_a_seed_takes_the_threshold_of_shares():
    seed = sharing.draw_seed(Randomness())
    shares = list(enumerate(sharing.split(seed, 28, 9)))
    assert sharing.rebuild(dict(shares[5:14]), 9, seed.__eq__) == seed
    assert sharing.rebuild(dict(shares), 8, seed.__eq__) is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"quorum": 3}, "as few as 3 devices, and this one joins none under 4"),
        ({"devices": ("a", "b", "c")}, "as few as 3"),
        ({"devices": ("a", "b", "c", "c")}, "twice"),
        ({"devices": ("b", "c", "d", "e")}, "not in the cohort"),
    ],
)
def test_terms_below_the_devices_floor_are_refused(change, message):
    terms = replace(Sum(0, quorum=4).terms, devices=("a", "b", "c", "d"))
    assert SecureContributor(terms, identity("a"), 4, Randomness()).reply(b"", None)
    with pytest.raises(Refused, match=message):
        SecureContributor(replace(terms, **change), identity("a"), 4, Randomness()).reply(b"", None)


def test_a_device_takes_only_enrolled_peers_in_its_own_order():
    run = Sum(40, quorum=30).until("share")
    device = run.devices[0]
    roll = codec.decode(run.request(device), Roll)
    foreign = Issuer.generate(Randomness()).issue(run.devices[-REACH], Randomness())
    outsider = replace(roll.adverts[0], credential=foreign.credential)
    few = bytes(name in run.devices[:29] for name in run.terms.devices)
    for change, message in [
        ({"adverts": [outsider, *roll.adverts[1:]]}, "not its enrolled key"),
        ({"adverts": roll.adverts[::-1]}, "not its enrolled key"),
        ({"adverts": roll.adverts[:5]}, "not those that this device derives"),
        ({"advertised": few}, "29 devices remain at the share stage, of 30 needed"),
    ]:
        with pytest.raises(Refused, match=message):
            run.reply(device, codec.encode(replace(roll, **change)))


def test_a_device_whose_peers_mask_keys_were_swapped_uploads_nothing():
    run = Sum(5).until("share")
    device, key = run.devices[0], masks.mask_key(masks.private_key(b"known"))
    roll = codec.decode(run.request(device), Roll)
    swapped = replace(roll, adverts=[replace(advert, mask_key=key) for advert in roll.adverts])
    run.collector.accept(device, run.reply(device, codec.encode(swapped)))
    run.step(silent=[device])
    with pytest.raises(Refused, match="1 devices remain"):
        run.reply(device)


def test_a_device_does_not_upload_without_peers():
    run = Sum(5).until(UPLOAD)
    with pytest.raises(Refused, match="1 devices remain"):
        run.reply(run.devices[0], codec.encode(DealtShares([None] * 4)))


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_is_answered_once(stage):
    run = Sum(4).until(stage)
    run.reply(run.devices[0])
    with pytest.raises(Refused, match="once"):
        run.reply(run.devices[0])


def test_a_device_does_not_help_unmask_fewer_than_the_quorum():
    run = Sum(6, quorum=5).until("unmask")
    with pytest.raises(Refused, match="4 devices remain at the unmask stage, of 5 needed"):
        run.reply(run.devices[0], codec.encode(Survivors(bytes([1, 1, 1, 1, 0, 0]))))
    with pytest.raises(ProtocolError, match="flag"):
        run.reply(run.devices[0], codec.encode(Survivors(bytes([1, 9, 0, 0, 0, 0]))))


def test_survivors_in_two_pieces_are_not_unmasked():
    run = Sum(60).until(UPLOAD)
    gaps = run.devices[10 : 10 + REACH] + run.devices[40 : 40 + REACH]
    with pytest.raises(Abandoned, match="groups"):
        run.step(silent=gaps)
    survivors = Survivors(bytes(device not in gaps for device in run.devices))
    with pytest.raises(Refused, match="groups"):
        run.reply(run.devices[0], codec.encode(survivors))


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 16)), min_size=3, max_size=12))
@settings(max_examples=300)
def test_the_ring_knows_when_it_is_connected(runs):
    present = np.array([True] + [flag for flag, count in runs for _ in range(count)])
    present = np.roll(present, len(runs))
    ring = Ring(map(str, range(len(present))), ISSUER.authority)
    edges = np.zeros((ring.size, ring.size), bool)
    for seat in range(ring.size):
        edges[seat, ring.neighbours(seat)] = True
    assert (edges == edges.T).all()
    pieces, _ = connected_components(edges[present][:, present])
    assert ring.connects(present.tobytes()) == (pieces == 1)


@given(st.sampled_from(STAGES), st.binary(max_size=60))
def test_a_malformed_request_changes_nothing(stage, junk):
    run = Sum(3).until(stage)
    with pytest.raises((ProtocolError, Refused)):
        run.reply(run.devices[0], junk + b"\xc1")
    assert len(run.finish().devices) == 3
