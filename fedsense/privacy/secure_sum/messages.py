"""The four stages' requests and replies.

| Stage     | Request       | Reply                            |
|-----------|---------------|----------------------------------|
| advertise | empty         | `Advert`                         |
| share     | `Roll`        | a `Sealed` for each neighbour    |
| upload    | `DealtShares` | the masked words, as raw bytes   |
| unmask    | `Survivors`   | `Opening`                        |

A list "for each neighbour" is in the order of `Ring.neighbours`.
"""

from typing import Annotated

from msgspec import Meta, Struct

from fedsense.privacy.identity import Credential, Key
from fedsense.privacy.secure_sum.sharing import SIZE

ADVERTISE, SHARE, UNMASK = "advertise", "share", "unmask"

Share = Annotated[bytes, Meta(min_length=SIZE, max_length=SIZE)]
Sealed = Annotated[bytes, Meta(min_length=2 * SIZE + 16, max_length=2 * SIZE + 16)]
"""A share of the key seed and a share of the self seed, encrypted for one neighbour."""


class Advert(Struct, frozen=True, array_like=True):
    credential: Credential
    mask_key: Key
    """Public, and for this sum alone."""
    commitment: Key
    """A hash of the self seed, by which the collector knows when it has the right one."""


class Roll(Struct, frozen=True, array_like=True, tag=SHARE):
    advertised: bytes
    """1 or 0 for each of `Terms.devices`. Those with a 1 make up the ring."""
    own_mask_key: Key
    """As the collector has it, so that a device notices when it has restarted since."""
    adverts: list[Advert]
    """For each neighbour."""


class DealtShares(Struct, frozen=True, array_like=True, tag="upload"):
    sealed: list[Sealed | None]
    """For each neighbour; None for one that has dropped out."""


class Survivors(Struct, frozen=True, array_like=True, tag=UNMASK):
    uploaded: bytes
    """1 or 0 for each seat. One flag decides which share is given, so none can ask for both."""


class Opening(Struct, frozen=True, array_like=True):
    self_seed: Share
    shares: list[Share | None]
    """For each neighbour: of its self seed if it uploaded, and otherwise of its key seed."""
