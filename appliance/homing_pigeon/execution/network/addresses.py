"""Match addresses against the owner's lists, and connect for a job without opening the owner's network to it."""

import ipaddress
import socket
from collections.abc import Callable, Iterable
from ipaddress import IPv4Address, IPv6Address

Address = IPv4Address | IPv6Address
CONNECT_TIMEOUT_SEC = 15

_LOOPBACK = (IPv4Address("127.0.0.1"), IPv6Address("::1"))
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
# Azure's host agent has an address that looks public. Older Pythons take most of 192.0.0.0/24 for public too.
_NOT_PUBLIC = (ipaddress.ip_network("168.63.129.16/32"), ipaddress.ip_network("192.0.0.0/24"))


class PrivateAddress(OSError):
    """A host has no address that may be connected to."""


def is_public(address: Address) -> bool:
    if isinstance(address, IPv6Address):
        if address in _NAT64:
            return is_public(IPv4Address(int(address) & 0xFFFFFFFF))
        if address not in _GLOBAL_UNICAST or address.sixtofour or address.teredo:
            return False
    return address.is_global and not address.is_multicast and not any(address in block for block in _NOT_PUBLIC)


class HostList:
    """Entries are `host`, `*.domain`, an address or a network; all but a network may end in `:port`."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._entries = [split_port(entry.strip().lower()) for entry in entries]

    @property
    def includes_loopback(self) -> bool:
        return any(_holds(pattern, address) for pattern, _ in self._entries for address in _LOOPBACK)

    def lists(self, host: str, port: int) -> bool:
        """Whether the host is listed by its name, or is an address that is covered. No name is looked up."""
        try:
            return self.names(host, port) or self.covers(ipaddress.ip_address(host), port)
        except ValueError:
            return False

    def names(self, host: str, port: int) -> bool:
        """Whether the host is listed by its name."""
        host = host.lower().removesuffix(".")
        return any(
            host == pattern.removesuffix(".") or (pattern.startswith("*.") and host.endswith(pattern[1:]))
            for pattern in self._for_port(port)
        )

    def covers(self, address: Address, port: int) -> bool:
        """Whether the address is listed, by itself or as part of a network."""
        return any(_holds(pattern, address) for pattern in self._for_port(port))

    def _for_port(self, port: int) -> list[str]:
        return [pattern for pattern, only_port in self._entries if only_port in (None, port)]


def _holds(pattern: str, address: Address) -> bool:
    """Whether an entry, without its port, stands for this address or for a network that has it."""
    if pattern == "localhost":
        return address.is_loopback
    if not (pattern[:1].isdigit() or ":" in pattern):
        return False  # a name; failing to parse each would be slow where a key has hundreds
    try:
        return address in ipaddress.ip_network(pattern, strict=False)
    except ValueError:
        return False


def connect(host: str, port: int, permitted: Callable[[Address], bool]) -> socket.socket:
    """Connect to a permitted address of `host`. The name is resolved once, so DNS cannot change its answer later."""
    failure: OSError = PrivateAddress(f"{host} is a loopback, link-local or private address")
    for *_, place in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM):
        address = ipaddress.ip_address(place[0])
        if permitted(getattr(address, "ipv4_mapped", None) or address):
            try:
                return socket.create_connection((str(address), port), CONNECT_TIMEOUT_SEC)
            except OSError as error:
                failure = error
    raise failure


def split_port(entry: str) -> tuple[str, int | None]:
    """An entry's host without brackets, and its port if it names one."""
    host, _, port = entry.rpartition(":")
    if port.isdecimal() and host and (":" not in host or host.endswith("]")):
        return host.strip("[]"), int(port)
    return entry.strip("[]"), None
