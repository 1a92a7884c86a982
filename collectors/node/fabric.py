"""The packet counters of the node's RDMA ports. Each vendor keeps them in another place."""

import glob
from typing import NamedTuple

from hangscope.model.verbose import log

from ..target import procfs

VERBS_COUNTERS = (
    "counters/port_xmit_packets",
    "counters/port_rcv_packets",
    "hw_counters/tx_pkts",  # EFA and Broadcom
    "hw_counters/rx_pkts",
)
SLINGSHOT_COUNTERS = ("hni_sts_tx_ok_octets", "hni_sts_rx_ok_octets")
SLINGSHOT_PACKET_BYTES = 1024  # less than a full packet, so that none is left uncounted
_SATURATED = (1 << 32) - 1  # where a 32-bit counter stops


class Reading(NamedTuple):
    packets: int
    stamp: str = ""  # when the driver last refreshed a counter that it caches


Counters = dict[str, dict[str, Reading]]  # by port, and then by name


def read_counters(classes: str = "/sys/class") -> Counters:
    """Of every port that is not down. One whose counters cannot be read has none."""
    ports = {}
    for port in glob.glob(f"{classes}/infiniband/*/ports/*"):
        if "DOWN" not in procfs.read(f"{port}/state"):
            ports[port] = _readings(port, VERBS_COUNTERS, unit=1)
    for card in glob.glob(f"{classes}/cxi/*"):
        telemetry = f"{card}/device/telemetry"
        ports[card] = _readings(telemetry, SLINGSHOT_COUNTERS, SLINGSHOT_PACKET_BYTES)
    return ports


def traffic_between(before: Counters, after: Counters) -> tuple[int, bool]:
    """The packets in each port's busier direction, and whether there are ports and all counted."""
    packets, is_watched = 0, bool(after)
    for port, readings in after.items():
        earlier = before.get(port, {})
        pairs = [(earlier[name], now) for name, now in readings.items() if name in earlier]
        changes = [
            now.packets - then.packets
            for then, now in pairs
            if now.packets >= then.packets and not (now.stamp and now.stamp == then.stamp)
        ]
        if not changes:
            log.debug("no counter of %s could be read twice", port)
            is_watched = False
        packets += max(changes, default=0)
    return packets, is_watched


def _readings(folder: str, names: tuple[str, ...], unit: int) -> dict[str, Reading]:
    readings = {}
    for name in names:
        count, _, stamp = procfs.read(f"{folder}/{name}").strip().partition("@")
        if count.isdecimal() and int(count) != _SATURATED:
            readings[name] = Reading(int(count) // unit, stamp)
    return readings
