"""Pseudonyms for network addresses, which keep subnets: equal prefixes stay equal."""

import hashlib
import ipaddress
import os
import re
from functools import cache

IPV4 = re.compile(r"(?<!\d)(?<!\d\.)(?:\d{1,3}\.){3}\d{1,3}(?!\d)")
# Only the ranges in use, or C++ names such as c10::Half would be addresses.
IPV6 = (
    r"(?<![0-9A-Za-z])(?:[23fF][0-9A-Fa-f]{3}|0000):[0-9A-Fa-f]{0,4}:[0-9A-Fa-f:]{0,40}"
    r"(?![\w:]|\.\d)"
)
HARDWARE_ADDRESS = (
    r"(?<![0-9A-Za-z])(?:(?:[0-9A-Fa-f]{2}:){5,19}[0-9A-Fa-f]{2}"
    r"|(?:[0-9A-Fa-f]{4}:){3}[0-9A-Fa-f]{4}(?!:)|enx[0-9a-f]{12})(?!\w)"
)
# The reserved range first, so that a pseudonym is seldom somebody's address.
_FIRST_OCTETS = [*range(240, 255), *(n for n in range(223, 0, -1) if n not in (127, 169))]


class Addresses:
    def __init__(self) -> None:
        self.changed: dict[str, str] = {}
        self._key = os.urandom(16)  # never stored, so nobody can undo the mapping
        self._networks: dict[int, dict[int, int]] = {4: {}, 6: {}}
        self._scrambled = cache(self._scramble)

    def ip(self, text: str) -> str | None:
        """Return an address's pseudonym, or None if the text is no address."""
        if text in self.changed:
            return self.changed[text]
        try:
            address = ipaddress.ip_address(text.partition("%")[0])
        except ValueError:
            return None
        if isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped:
            return f"::ffff:{self.ip(str(address.ipv4_mapped))}"
        is_mask = address.version == 4 and address.packed[0] in (0, 255)
        if address.is_loopback or address.is_unspecified or address.is_multicast or is_mask:
            return str(address)
        head = 16 if address.version == 6 or address.is_link_local else 8
        width = address.max_prefixlen - head
        network, rest = divmod(int(address), 1 << width)
        new = network if address.is_link_local else self._network(address.version, network)
        self.changed[text] = str(
            type(address)(new << width | self._scrambled(network, rest, width))
        )
        return self.changed[text]

    def hardware(self, text: str) -> str:
        """Return the pseudonym of a MAC address or an InfiniBand GUID."""
        return self.changed.setdefault(text.lower(), f"hwaddr{len(self.changed) + 1}")

    def _network(self, version: int, network: int) -> int:
        known = self._networks[version]
        number = known.setdefault(network, len(known))
        return (
            _FIRST_OCTETS[number % len(_FIRST_OCTETS)] if version == 4 else 0x100 + number % 0xF00
        )

    def _scramble(self, network: int, bits: int, width: int) -> int:
        """Whether a bit flips depends only on the bits before it. The first always does."""
        if width == 1:
            return bits ^ 1
        before = f"{network} {width} {bits >> 1}".encode()
        flip = hashlib.blake2s(before, key=self._key).digest()[0] & 1
        return self._scrambled(network, bits >> 1, width - 1) << 1 | (bits & 1) ^ flip
