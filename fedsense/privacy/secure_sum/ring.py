"""Who masks with whom: a Harary graph, which every party derives for itself.

The devices sit on a ring, in the order of a hash of their names, and each is joined to the `REACH`
nearest on either side. Nothing the aggregator sends can reorder them. A device is known by its
seat, and a set of devices by a byte for each seat.
"""

from collections.abc import Iterable
from hashlib import blake2b

from fedsense.privacy.identity import Authority

REACH = 14  # with the next, it makes a sum fail under once in 100,000 when 30% drop out
MAX_THRESHOLD = 9


def threshold(size: int) -> int:
    """How many shares rebuild a secret, on a ring of `size` devices."""
    return min(size // 2 + 1, MAX_THRESHOLD)


def colluders_withstood(quorum: int) -> int:
    """How many devices can side with the aggregator and learn only the sum of the others."""
    return threshold(quorum) - 1


class Ring:
    def __init__(self, devices: Iterable[str], authority: Authority) -> None:
        self.devices = sorted(
            devices, key=lambda name: blake2b(authority.public_key + name.encode()).digest()
        )
        self.size = len(self.devices)
        self.threshold = threshold(self.size)
        self._complete = self.size <= 2 * REACH + 1

    def neighbours(self, seat: int) -> list[int]:
        """In the order in which they are dealt `seat`'s shares."""
        steps = range(1, self.size) if self._complete else _STEPS
        return [(seat + step) % self.size for step in steps]

    def connects(self, present: bytes) -> bool:
        """Whether the seats that are present form one piece, so that only their total unmasks."""
        if self._complete:
            return True
        start = present.find(1)
        gaps = (present[start:] + present[:start]).split(b"\1")
        return sum(len(gap) >= REACH for gap in gaps) < 2


_STEPS = [step for step in range(-REACH, REACH + 1) if step]
