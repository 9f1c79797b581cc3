"""The aggregator's side of the secure sum."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from fedsense.errors import ProtocolError
from fedsense.privacy.identity import Authority
from fedsense.privacy.secure_sum import fixed_point, masks, sharing
from fedsense.privacy.secure_sum.messages import (
    ADVERTISE,
    SHARE,
    UNMASK,
    Advert,
    DealtShares,
    Opening,
    Roll,
    Sealed,
    Survivors,
)
from fedsense.privacy.secure_sum.ring import Ring
from fedsense.privacy.summation import UPLOAD, Abandoned, Terms, Total
from fedsense.protocol import codec

_PROBE = masks.private_key(b"")  # no secret: any key shows whether another is usable


class SecureCollector:
    """Relays keys and shares, adds up masked uploads as they come, then takes the masks off."""

    def __init__(self, terms: Terms, authority: Authority) -> None:
        self._terms, self._authority = terms, authority
        self._adverts: dict[str, Advert] = {}
        self._dealt: dict[str, list[bytes]] = {}
        self._uploaded: set[str] = set()
        self._openings: dict[str, Opening] = {}
        self._words = fixed_point.zeros(terms)
        self._ask(ADVERTISE, dict.fromkeys(terms.devices, b""))

    def requests(self) -> Mapping[str, bytes]:
        return self._requests

    def accept(self, device: str, reply: bytes) -> None:
        if device not in self._awaited:
            raise ProtocolError("stale", f"no {self.stage} reply is awaited from {device!r}")
        if self.stage == ADVERTISE:
            self._accept_advert(device, codec.decode(reply, Advert))
        elif self.stage == SHARE:
            self._accept_shares(device, codec.decode(reply, list[Sealed]))
        elif self.stage == UPLOAD:
            self._accept_upload(device, reply)
        else:
            self._accept_opening(device, codec.decode(reply, Opening))
        self._awaited.remove(device)

    def close_stage(self) -> Total | None:
        replied = len(self._requests) - len(self._awaited)
        self._awaited.clear()
        if self.stage == UNMASK:
            return self._total()
        if replied < self._terms.quorum:
            raise Abandoned(
                f"{replied} of {len(self._terms.devices)} devices answered the {self.stage} stage, "
                f"and the secure sum needs {self._terms.quorum}"
            )
        if self.stage == ADVERTISE:
            self._ask(SHARE, self._rolls())
        elif self.stage == SHARE:
            self._ask(UPLOAD, self._deliveries())
        else:
            self._ask(UNMASK, self._survivors())
        return None

    def _ask(self, stage: str, requests: dict[str, bytes]) -> None:
        self.stage, self._requests, self._awaited = stage, requests, set(requests)

    def _accept_advert(self, device: str, advert: Advert) -> None:
        if not self._authority.vouches_for(device, advert.credential):
            raise ProtocolError("unenrolled", f"{device!r} has no credential of this deployment")
        masks.agree(_PROBE, advert.mask_key)  # or a bad key would stop all its neighbours
        self._adverts[device] = advert

    def _rolls(self) -> dict[str, bytes]:
        ring = self._ring = Ring(self._adverts, self._authority)
        self._seats = {device: seat for seat, device in enumerate(ring.devices)}
        # A neighbour's place in this order is also the number of its share.
        self._places = {
            device: {ring.devices[peer]: n for n, peer in enumerate(ring.neighbours(seat))}
            for device, seat in self._seats.items()
        }
        advertised = bytes(device in self._adverts for device in self._terms.devices)
        return {
            device: codec.encode(
                Roll(advertised, own.mask_key, [self._adverts[p] for p in self._places[device]])
            )
            for device, own in self._adverts.items()
        }

    def _accept_shares(self, device: str, sealed: list[bytes]) -> None:
        if len(sealed) != len(self._places[device]):
            raise ProtocolError("malformed", "not one sealed share for each neighbour")
        self._dealt[device] = sealed

    def _deliveries(self) -> dict[str, bytes]:
        dealt, places = self._dealt, self._places
        return {
            device: codec.encode(
                DealtShares([dealt[p][places[p][device]] if p in dealt else None for p in peers])
            )
            for device, peers in places.items()
            if device in dealt
        }

    def _accept_upload(self, device: str, upload: bytes) -> None:
        if len(upload) != self._words.nbytes:
            raise ProtocolError("malformed", "the upload is not of the agreed length")
        self._words += np.frombuffer(upload, self._words.dtype)
        self._uploaded.add(device)

    def _survivors(self) -> dict[str, bytes]:
        uploaded = bytes(device in self._uploaded for device in self._ring.devices)
        if not self._ring.connects(uploaded):
            raise Abandoned("the devices that remain fall into groups that could be unmasked apart")
        request = codec.encode(Survivors(uploaded))
        return {device: request for device in self._ring.devices if device in self._uploaded}

    def _accept_opening(self, device: str, opening: Opening) -> None:
        if len(opening.shares) != len(self._places[device]):
            raise ProtocolError("malformed", "not one share for each neighbour")
        if masks.commitment(opening.self_seed) != self._adverts[device].commitment:
            raise ProtocolError("malformed", "the self seed is not the one that was advertised")
        self._openings[device] = opening

    def _total(self) -> Total:
        leftover = [masks.self_mask(self._self_seed(d), added=False) for d in self._uploaded]
        for device in self._dealt.keys() - self._uploaded:
            leftover += self._pair_masks(device)
        masks.apply(leftover, self._words)
        vector = fixed_point.decode(self._words, len(self._uploaded), self._terms)
        return Total(vector, frozenset(self._uploaded))

    def _self_seed(self, device: str) -> bytes:
        if device in self._openings:
            return self._openings[device].self_seed
        commitment = self._adverts[device].commitment
        return self._rebuild(device, lambda seed: masks.commitment(seed) == commitment)

    def _pair_masks(self, dropped: str) -> Iterator[masks.Mask]:
        """The masks that `dropped` would have applied, which cancel those of its neighbours."""
        if peers := self._places[dropped].keys() & self._uploaded:
            public = self._adverts[dropped].mask_key
            seed = self._rebuild(dropped, lambda s: masks.mask_key(masks.private_key(s)) == public)
            key = masks.private_key(seed)
            for peer in peers:
                agreed = masks.agree(key, self._adverts[peer].mask_key)
                yield masks.pair_mask(agreed, self._seats[dropped], self._seats[peer])

    def _rebuild(self, device: str, is_right: Callable[[bytes], bool]) -> bytes:
        shares = {
            place: share
            for peer, place in self._places[device].items()
            if peer in self._openings
            and (share := self._openings[peer].shares[self._places[peer][device]])
        }
        needed = self._ring.threshold
        if (seed := sharing.rebuild(shares, needed, is_right)) is None:
            raise Abandoned(
                f"{device!r} dropped out, and undoing its masks takes {needed} sound shares: "
                f"its neighbours gave {len(shares)}{', some bad' if len(shares) >= needed else ''}"
            )
        return seed
