"""How a program meets a network: messages in, and a list of things to do out."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol

from msgspec import Struct

from fedsense.errors import ProtocolError
from fedsense.protocol import parts, topics
from fedsense.protocol.messages import SMALL, Goodbye, pack
from fedsense.protocol.parts import Part
from fedsense.protocol.receiving import Receiver
from fedsense.protocol.sending import Sender, Transfer

Action = tuple[Literal["publish", "subscribe"], str, bytes]

_SWEEP_EVERY = 60.0  # seconds between looks for stalled messages


class TransferProgress(NamedTuple):
    """Of the large messages between a shard and one device, in both directions."""

    arrived: int
    """Bytes, since the link was made."""
    unfinished: bool


class Link:
    """What a node wants of the broker. A network carries out and clears `actions`.

    `limit` gives the size of the largest message that may arrive on a topic. It may raise
    `ProtocolError` to refuse the sender. `shard` is an aggregator's own.
    """

    def __init__(
        self,
        client_id: str,
        will: tuple[str, Struct] | None = None,
        *,
        limit: Callable[[str], int] = lambda topic: SMALL,
        shard: int = 0,
    ) -> None:
        self.client_id = client_id
        self.will = None if will is None else (will[0], pack(will[1]))
        self.subscriptions: set[str] = set()
        self.actions: list[Action] = []
        self.connected = False
        self.in_parts = False
        """Whether large messages go in parts. A network with a real broker turns this on."""
        self.bytes_sent = self.bytes_received = 0
        """Of topics and payloads."""
        self.dropped: Counter[str] = Counter()
        """Unacceptable messages, by `ProtocolError.reason`. The node adds those that it drops."""
        self._limit, self._shard = limit, shard
        self._senders: dict[str, Sender] = {}
        self._sending: dict[str, Sender] = {}  # those with something left to send
        self._receiver, self._sweep_at = Receiver(), 0.0

    @property
    def sending(self) -> bool:
        """Whether a large message is still on its way."""
        return bool(self._sending)

    def publish(self, topic: str, message: Struct) -> Transfer | None:
        return self.send(topic, pack(message)) if self.connected else None

    def send(self, topic: str, payload: bytes) -> Transfer | None:
        """Send once, or not at all while there is no connection: the protocol does the retries.

        A large message becomes a `Transfer`, which later small ones overtake.
        """
        if not (self.connected and self.in_parts and len(payload) > parts.LARGEST_WHOLE):
            self._put(topic, payload)
            return None
        if topic not in self._senders:
            self._senders[topic] = Sender(self._shard)
        sender = self._sending[topic] = self._senders[topic]
        return sender.add(payload)

    def say_goodbye(self) -> None:
        """Say that this node stops for good, so that no round waits for it to dial again."""
        if self.will is not None:
            self.publish(self.will[0], Goodbye(stopped=True))

    def subscribe(self, topic: str) -> None:
        if topic not in self.subscriptions:
            self.subscriptions.add(topic)
            self.actions.append(("subscribe", topic, b""))

    def progress(self, device: str) -> TransferProgress:
        down, up = self._senders.get(topics.to(device)), topics.up(device, self._shard)
        return TransferProgress(
            self._receiver.received[up] + (down.delivered if down else 0),
            self._receiver.busy((up, 0)) or (down is not None and down.busy),
        )

    def receive(self, topic: str, payload: bytes, now: float) -> bytes | None:
        """Take what the network brought, and return the whole message if there now is one."""
        self.bytes_received += len(topic) + len(payload)
        if payload[:1] != parts.MARK:
            return payload
        try:
            packet = parts.unpack(payload)
            if isinstance(packet, Part):
                return self._take(topic, packet, now)
            for sent_on, sender in self._sending.items():
                if topics.same_peers(sent_on, topic):
                    sender.confirm(packet, now)
        except ProtocolError as error:
            self.dropped[error.reason] += 1
        return None

    def tick(self, now: float) -> float:
        """Send the parts that there is room for, and return the seconds until more may be due."""
        if now >= self._sweep_at:
            self._sweep_at = now + _SWEEP_EVERY
            self._receiver.forget_stalled(now)
        if not (self._sending and self.connected):
            return math.inf
        for topic, sender in self._sending.items():
            for part in sender.parts(now):
                self._put(topic, parts.pack(part))
        self._sending = {topic: sender for topic, sender in self._sending.items() if sender.busy}
        return min((sender.due_at for sender in self._sending.values()), default=math.inf) - now

    def _take(self, topic: str, part: Part, now: float) -> bytes | None:
        if topic == topics.SHARDS and part.shard == self._shard:
            return None
        source = topic, 0 if topics.is_up(topic) else part.shard
        if part.size > self._limit(topic):
            self.dropped["oversized"] += self._receiver.refuse(source, part)
        receipt, message = self._receiver.take(source, part, now)
        if receipt is not None:
            self._put(topics.back(topic, part.shard), parts.pack(receipt))
        return message

    def _put(self, topic: str, payload: bytes) -> None:
        if self.connected:
            self.bytes_sent += len(topic) + len(payload)
            self.actions.append(("publish", topic, payload))


class Node(Protocol):
    """An agent or an aggregator, as a network sees it. All calls come from one thread."""

    link: Link

    def on_connect(self) -> None:
        """The link is up, or up again, and its subscriptions are in place."""

    def on_message(self, topic: str, payload: bytes) -> None: ...

    def tick(self) -> float:
        """Do what is due; return the seconds until more is. Also called after any messages."""
