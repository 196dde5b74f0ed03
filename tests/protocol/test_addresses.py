from ipaddress import ip_address, ip_network

import pytest

from webhooks_admin.protocol.addresses import AddressPolicy

# The first and the last address of each stretch that is not public.
IPV4 = [
    ("0.0.0.0", "0.255.255.255"),
    ("10.0.0.0", "10.255.255.255"),
    ("100.64.0.0", "100.127.255.255"),
    ("127.0.0.0", "127.255.255.255"),
    ("168.63.129.16", "168.63.129.16"),
    ("169.254.0.0", "169.254.255.255"),
    ("172.16.0.0", "172.31.255.255"),
    ("192.0.0.0", "192.0.0.255"),
    ("192.0.2.0", "192.0.2.255"),
    ("192.88.99.0", "192.88.99.255"),
    ("192.168.0.0", "192.168.255.255"),
    ("198.18.0.0", "198.19.255.255"),
    ("198.51.100.0", "198.51.100.255"),
    ("203.0.113.0", "203.0.113.255"),
    ("224.0.0.0", "255.255.255.255"),
]
ONES = ":ffff" * 6
IPV6 = [
    ("::", "1fff:ffff" + ONES),
    ("2001::", "2001:1ff" + ONES),
    ("2001:db8::", "2001:db8" + ONES),
    ("2002::", "2002:ffff" + ONES),
    ("3fff::", "3fff:fff" + ONES),
    ("4000::", "ffff:ffff" + ONES),
]


@pytest.mark.parametrize(("first", "last"), IPV4 + IPV6)
def test_each_private_stretch_is_refused_to_its_ends_and_no_further(first, last):
    first, last = ip_address(first), ip_address(last)
    verdicts = {first: "private_address", last: "private_address"}
    if int(first) > 0:
        verdicts[first - 1] = None
    if int(last) < 2**last.max_prefixlen - 1:
        verdicts[last + 1] = None
    for address, verdict in verdicts.items():
        for prefix in ("", "::ffff:", "64:ff9b::") if address.version == 4 else ("",):
            assert AddressPolicy().refusal(ip_address(f"{prefix}{address}")) == verdict


@pytest.mark.parametrize("prefix", ["", "::ffff:", "64:ff9b::"])
def test_allowed_networks_open_only_themselves_and_blocked_networks_win(prefix):
    def verdicts(policy):
        return [policy.refusal(ip_address(prefix + address)) for address in ("10.0.0.1", "10.1.0.1", "192.168.0.1")]

    allowed, blocked = (ip_network("10.0.0.0/8"),), (ip_network("10.1.0.0/16"),)
    assert verdicts(AddressPolicy(True, allowed, blocked)) == [None, "blocked_network", "private_address"]
    assert verdicts(AddressPolicy(False, (), blocked)) == [None, "blocked_network", None]
