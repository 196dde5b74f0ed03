"""Decides which IP addresses a webhook may be sent to."""

from dataclasses import dataclass
from enum import StrEnum
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_network

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

# The networks are listed here, because Python's `is_global` and `is_private` each treat some of them as public.
_NOT_PUBLIC = tuple(
    ip_network(network)
    for network in (
        "0.0.0.0/8",  # this host
        "10.0.0.0/8",
        "100.64.0.0/10",  # carrier-grade NAT
        "127.0.0.0/8",
        "168.63.129.16/32",  # Azure's platform services
        "169.254.0.0/16",  # link-local, with the clouds' metadata services
        "172.16.0.0/12",
        "192.0.0.0/24",
        "192.0.2.0/24",
        "192.88.99.0/24",
        "192.168.0.0/16",
        "198.18.0.0/15",
        "198.51.100.0/24",
        "203.0.113.0/24",
        "224.0.0.0/4",
        "240.0.0.0/4",
        "2001::/23",  # Teredo among others
        "2001:db8::/32",
        "2002::/16",  # 6to4
        "3fff::/20",
    )
)
_GLOBAL_UNICAST = ip_network("2000::/3")
_CARRY_IPV4 = (ip_network("::ffff:0:0/96"), ip_network("64:ff9b::/96"))


class Refusal(StrEnum):
    PRIVATE_ADDRESS = "private_address"
    BLOCKED_NETWORK = "blocked_network"


@dataclass(frozen=True)
class AddressPolicy:
    guard: bool = True
    allowed: tuple[Network, ...] = ()
    blocked: tuple[Network, ...] = ()

    def refusal(self, address: Address) -> Refusal | None:
        """Return the reason why the address is refused, or None if it is allowed."""
        inner = carried_ipv4(address)
        if _within(self.blocked, address, inner):
            return Refusal.BLOCKED_NETWORK
        if not self.guard or _within(self.allowed, address, inner):
            return None
        if _within(_NOT_PUBLIC, inner) or (inner.version == 6 and inner not in _GLOBAL_UNICAST):
            return Refusal.PRIVATE_ADDRESS
        return None


def carried_ipv4(address: Address) -> Address:
    """Return the IPv4 address inside an IPv4-mapped or NAT64 address. Return any other address unchanged."""
    return IPv4Address(address.packed[-4:]) if _within(_CARRY_IPV4, address) else address


def _within(networks: tuple[Network, ...], *addresses: Address) -> bool:
    return any(address in network for network in networks for address in addresses)
