import ipaddress

import pytest

from homing_pigeon.execution.network.addresses import HostList


@pytest.mark.parametrize(
    ("entry", "included"),
    [("localhost:80", True), ("127.0.0.0/8", True), ("[::1]:80", True), ("127.0.0.2", False), ("1.test", False)],
)
def test_loopback_is_found_among_many_names_with_little_parsing(monkeypatch, entry, included):
    parsed, parse = [], ipaddress.ip_network
    monkeypatch.setattr(ipaddress, "ip_network", lambda text, strict: parsed.append(text) or parse(text, strict))
    hosts = HostList([*(f"host-{number}.test" for number in range(100)), entry])
    assert hosts.includes_loopback == included
    assert len(parsed) <= 2
