"""A device's side of the secure sum."""

from contextlib import suppress
from hashlib import blake2b
from itertools import compress

from cryptography.exceptions import InvalidTag

from fedsense.arrays import Floats
from fedsense.errors import ProtocolError
from fedsense.privacy.identity import Identity
from fedsense.privacy.randomness import Randomness
from fedsense.privacy.secure_sum import fixed_point, masks, sharing
from fedsense.privacy.secure_sum.messages import (
    ADVERTISE,
    SHARE,
    UNMASK,
    Advert,
    DealtShares,
    Opening,
    Roll,
    Survivors,
)
from fedsense.privacy.secure_sum.ring import Ring
from fedsense.privacy.summation import UPLOAD, Refused, Terms
from fedsense.protocol import codec

_NEXT = {ADVERTISE: SHARE, SHARE: UPLOAD, UPLOAD: UNMASK, UNMASK: None}
_Request = Roll | DealtShares | Survivors


class SecureContributor:
    """Answers each stage once. Its seeds live in memory alone, so a restart is a dropout."""

    def __init__(self, terms: Terms, identity: Identity, min_cohort: int, rng: Randomness) -> None:
        self._terms, self._identity, self._min_cohort = terms, identity, max(min_cohort, 2)
        self._key_seed, self._self_seed = sharing.draw_seed(rng), sharing.draw_seed(rng)
        self._key = masks.private_key(self._key_seed)
        self.stage: str | None = ADVERTISE

    def reply(self, request: bytes, vector: Floats | None) -> bytes:
        message: _Request | None = codec.decode(request, _Request) if request else None
        if self.stage == ADVERTISE and message is None:
            answer = self._advertise()
        elif self.stage == SHARE and isinstance(message, Roll):
            answer = self._share(message)
        elif self.stage == UPLOAD and isinstance(message, DealtShares) and vector is not None:
            answer = self._upload(message, vector)
        elif self.stage == UNMASK and isinstance(message, Survivors):
            answer = self._unmask(message.uploaded)
        else:
            raise Refused("a device answers each stage of a sum once, and in order")
        self.stage = _NEXT[self.stage]
        return answer

    def _advertise(self) -> bytes:
        terms = self._terms
        if self._identity.device not in terms.devices:
            raise Refused("this device is not in the cohort")
        if len(set(terms.devices)) < len(terms.devices):
            raise Refused("the cohort names a device twice")
        if (smallest := min(len(terms.devices), terms.quorum)) < self._min_cohort:
            raise Refused(
                f"the sum could hold as few as {smallest} devices, "
                f"and this one joins none under {self._min_cohort}"
            )
        commitment = masks.commitment(self._self_seed)
        return codec.encode(
            Advert(self._identity.credential, masks.mask_key(self._key), commitment)
        )

    def _share(self, roll: Roll) -> bytes:
        """Agree on a mask with each neighbour, and deal it a share of both seeds."""
        identity, authority = self._identity, self._identity.authority
        _check_flags(roll.advertised, len(self._terms.devices))
        ring = Ring(compress(self._terms.devices, roll.advertised), authority)
        if roll.own_mask_key != masks.mask_key(self._key) or identity.device not in ring.devices:
            raise Refused("this device has restarted, or been left out, since the sum began")
        self._need(ring.size, self._terms.quorum)
        seat = ring.devices.index(identity.device)
        neighbours = ring.neighbours(seat)
        if len(roll.adverts) != len(neighbours):
            raise Refused("the neighbours offered are not those that this device derives")

        context = blake2b(codec.encode((self._terms, roll.advertised))).digest()
        pair_masks, channels = [], []
        for peer, advert in zip(neighbours, roll.adverts, strict=True):
            if not authority.vouches_for(ring.devices[peer], advert.credential):
                raise Refused(f"the key offered for {ring.devices[peer]!r} is not its enrolled key")
            agreed = masks.agree(self._key, advert.mask_key)
            enrolled = identity.shared_secret(advert.credential)
            pair_masks.append(masks.pair_mask(agreed, seat, peer))
            channels.append(masks.channel_key(enrolled, agreed, context))
        self._ring, self._seat, self._neighbours = ring, seat, neighbours
        self._pair_masks, self._channels = pair_masks, channels

        key_shares = sharing.split(self._key_seed, len(neighbours), ring.threshold)
        self_shares = sharing.split(self._self_seed, len(neighbours), ring.threshold)
        dealt = zip(channels, key_shares, self_shares, strict=True)
        return codec.encode([masks.seal(channel, seat, a + b) for channel, a, b in dealt])

    def _upload(self, delivery: DealtShares, vector: Floats) -> bytes:
        """Mask against every neighbour that is still in, but count only those who prove it."""
        if len(delivery.sealed) != len(self._neighbours):
            raise ProtocolError("malformed", "not one entry for each neighbour")
        held = {}
        for peer, key, sealed in zip(
            self._neighbours, self._channels, delivery.sealed, strict=True
        ):
            if sealed is not None:
                with suppress(InvalidTag):
                    held[peer] = masks.unseal(key, peer, sealed)
        self._need(len(held) + 1, min(self._terms.quorum, self._ring.threshold))

        words = fixed_point.encode(vector, self._terms)
        own = masks.self_mask(self._self_seed, added=True)
        masks.apply([own, *compress(self._pair_masks, delivery.sealed)], words)
        self._held = held
        return words.tobytes()

    def _unmask(self, uploaded: bytes) -> bytes:
        _check_flags(uploaded, self._ring.size)
        if not uploaded[self._seat]:
            raise Refused("this device's upload is not in the sum")
        believed = bytearray(uploaded)
        shares: list[bytes | None] = []
        for peer in self._neighbours:
            if (both := self._held.get(peer)) is None:
                believed[peer] = 0
                shares.append(None)
            else:
                shares.append(both[sharing.SIZE :] if uploaded[peer] else both[: sharing.SIZE])
        self._need(sum(believed), self._terms.quorum)
        if not self._ring.connects(bytes(believed)):
            raise Refused("the devices that remain fall into groups that could be unmasked apart")
        return codec.encode(Opening(self._self_seed, shares))

    def _need(self, count: int, needed: int) -> None:
        if count < needed:
            raise Refused(f"{count} devices remain at the {self.stage} stage, of {needed} needed")


def _check_flags(flags: bytes, count: int) -> None:
    if len(flags) != count or flags.strip(b"\0\1"):
        raise ProtocolError("malformed", "not one flag for each device")
