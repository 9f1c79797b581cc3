"""A bad message from a sensor's device is counted and dropped, and harms no other."""

import numpy as np
import pytest
from msgspec.structs import replace

from fedsense.protocol import codec
from fedsense.protocol.messages import Note, pack
from fedsense.protocol.recovery import KIND, FieldRequest, FitAnswer, Update, Updates
from tests.city import FIRST, opened


def with_updates(*updates):
    return lambda batch: Updates((replace(batch, updates=updates),))


@pytest.mark.parametrize(
    ("reason", "spoil"),
    [
        ("malformed", lambda batch: "not a message"),
        ("malformed", with_updates(Update(FIRST + 3, np.nan, 10.0))),
        ("malformed", with_updates(Update(FIRST + 3, 1.0, -1.0))),
        ("malformed", with_updates(Update(2**39, 1.0, 10.0))),
        ("malformed", with_updates(*[Update(FIRST + 3, 1.0, 10.0)] * 257)),
        ("oversized", with_updates(*[Update(FIRST, 1.0, 10.0, bytes(10_000))] * 9)),
        ("oversized", lambda batch: FieldRequest("pm25", "s001", (0, FIRST))),
        ("stale", lambda batch: Updates((replace(batch, sensor="s002"),))),
        ("stale", lambda batch: Updates((replace(batch, signal="so2"),))),
        ("stale", lambda batch: Updates((replace(batch, after=9, through=10),))),
        ("stale", lambda batch: FitAnswer("pm25", "s001", 1, None)),
    ],
)
def test_a_bad_message_is_counted_and_the_device_is_heard_again_later(city, reason, spoil):
    town = city(3)
    town.run(3)
    town.node.dropped.clear()

    def tap(node, topic, payload):
        if node is town.sensors["s001"].agent and isinstance(message := opened(payload), Updates):
            return [pack(Note(KIND, codec.encode(spoil(message.batches[0]))))]
        return [payload]

    town.network.tap = tap
    town.run(1)
    assert town.node.dropped.keys() == {reason}
    assert 3 not in town.reported("s001")
    assert town.observed("s002") == town.published("s002")
    town.network.tap = lambda node, topic, payload: [payload]
    town.wait(10)
    assert town.observed("s001") == town.published("s001")


@pytest.mark.parametrize("seed", range(3))
def test_damaged_bytes_stop_neither_side(city, seed):
    town, chance = city(4), np.random.default_rng(seed)
    town.run(3)

    def damage(node, topic, payload):
        damaged = bytearray(payload)
        if chance.random() < 0.15:
            damaged[chance.integers(len(damaged))] = chance.integers(256)
        return [bytes(damaged)]

    town.network.tap = damage
    with np.errstate(all="ignore"):
        town.run(25, patience=5)
        town.network.tap = lambda node, topic, payload: [payload]
        town.run(3, patience=70)
    assert town.node.dropped["malformed"]
    assert 30 in town.reported("s000")
