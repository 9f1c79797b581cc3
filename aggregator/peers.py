"""What the shards of one aggregator tell each other.

Each shard has a few documents, such as the details of its status, or the leading shard's plan. It
sends one only when it changes. Its regular `News` has their checksums, by which a shard that missed
one knows to ask. So the traffic follows what happens, and not the size of the network.
"""

import zlib
from collections.abc import Iterator

from msgspec import Struct

from fedsense.protocol import codec, topics
from fedsense.protocol.link import Link
from fedsense.protocol.messages import Bulletin
from fedsense.protocol.sending import Transfer

KIND = "news"


class News(Struct, frozen=True, array_like=True):
    summary: bytes
    """Of the sender's status."""
    checksums: dict[str, int]
    documents: dict[str, bytes]
    wanted: list[tuple[int, str]]
    """Other shards' documents that the sender lacks, by shard and name."""


class Peers:
    """One shard's side of the exchange."""

    def __init__(self, link: Link, shard: int) -> None:
        self._link, self._shard = link, shard
        self._own: dict[str, bytes] = {}
        self._checksums: dict[str, int] = {}
        self._unsent: set[str] = set()
        self._held: dict[tuple[int, str], int] = {}
        self._wanted: set[tuple[int, str]] = set()
        self._transfer: Transfer | None = None

    @property
    def has_news(self) -> bool:
        return bool(self._wanted or (self._unsent and not self._is_sending))

    @property
    def _is_sending(self) -> bool:
        return self._transfer is not None and not self._transfer.ended

    def share(self, name: str, document: bytes) -> None:
        if document != self._own.get(name):
            self._own[name], self._checksums[name] = document, zlib.crc32(document)
            self._unsent.add(name)

    def send(self, summary: bytes) -> None:
        """Documents wait while large ones are on their way, so that they never pile up."""
        documents = {} if self._is_sending else {name: self._own[name] for name in self._unsent}
        news = News(summary, self._checksums, documents, sorted(self._wanted))
        bulletin = Bulletin(KIND, self._shard, codec.encode(news))
        self._transfer = self._link.publish(topics.SHARDS, bulletin) or self._transfer
        self._unsent -= documents.keys()
        self._wanted.clear()

    def receive(self, shard: int, news: News) -> Iterator[tuple[str, bytes]]:
        """The documents that are new to this shard, by name."""
        if not self._is_sending:
            self._unsent |= {name for of, name in news.wanted if of == self._shard} & {*self._own}
        for name, checksum in news.checksums.items():
            if self._held.get((shard, name)) == checksum:
                continue
            if name in news.documents:
                yield name, news.documents[name]
                self._held[shard, name] = checksum
            else:
                self._wanted.add((shard, name))

    def holds(self, shard: int, news: News, name: str) -> bool:
        """Whether this shard has that document as it was when the `news` was sent."""
        return self._held.get((shard, name)) == news.checksums.get(name)
