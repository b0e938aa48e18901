"""Tells this machine's own addresses from the network's."""

import functools
import ipaddress


@functools.lru_cache(maxsize=64)  # every request asks about the same few
def ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """None if `host` is a name."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_loopback(host: str) -> bool:
    address = ip_address(host)
    return host.lower() == "localhost" if address is None else address.is_loopback
