"""Two shards' ends of the exchange, wired together."""

import numpy as np
import pytest

from aggregator.peers import News, Peers
from fedsense.protocol import codec
from fedsense.protocol.link import Link
from fedsense.protocol.messages import Bulletin, unpack


class Shard:
    def __init__(self, number):
        self.number, self.link, self.held = number, Link(str(number), shard=number), {}
        self.link.connected, self.peers = True, Peers(self.link, number)

    def speak(self):
        self.peers.send(b"")
        ((_, _, payload),), self.link.actions = self.link.actions, []
        return codec.decode(unpack(payload, Bulletin, len(payload)).body, News)

    def hear(self, sender, news):
        self.held.update(self.peers.receive(sender.number, news))


def test_a_document_travels_once_for_each_change():
    leader, follower, sent = Shard(0), Shard(1), []
    for plan in (b"old", b"old", b"new", b"new"):
        leader.peers.share("plan", plan)
        follower.hear(leader, news := leader.speak())
        leader.hear(follower, follower.speak())
        sent += news.documents.values()
        assert follower.held == {"plan": plan}
    assert sent == [b"old", b"new"]


def test_a_shard_knows_that_it_has_missed_a_document_and_asks():
    leader, follower = Shard(0), Shard(1)
    leader.peers.share("plan", b"lost")
    leader.speak()
    follower.hear(leader, news := leader.speak())
    assert not follower.peers.holds(0, news, "plan")
    assert follower.peers.has_news
    leader.hear(follower, follower.speak())
    follower.hear(leader, news := leader.speak())
    assert follower.held == {"plan": b"lost"}
    assert follower.peers.holds(0, news, "plan")


@pytest.mark.parametrize("seed", range(30))
def test_after_any_losses_repeats_and_restarts_the_latest_documents_arrive(seed):
    rng, leader, follower, latest, late = np.random.default_rng(seed), Shard(0), Shard(1), {}, []
    for number in range(40):
        name = str(rng.integers(3))
        latest[name] = bytes([number])
        leader.peers.share(name, latest[name])
        late.append(leader.speak())
        for at in rng.integers(len(late), size=rng.integers(3)):
            follower.hear(leader, late[at])
        if rng.random() < 0.5:
            leader.hear(follower, follower.speak())
        if rng.random() < 0.1:
            follower = Shard(1)
    for _ in range(2):
        follower.hear(leader, leader.speak())
        leader.hear(follower, follower.speak())
    assert follower.held == latest
