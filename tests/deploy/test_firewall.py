"""The rules of `--harden` in the kernel, between two network namespaces that are joined to nothing else."""

import subprocess
import sys

import pytest

from pigeon_deploy.recipes.operations import template

pytestmark = [pytest.mark.needs("nft", "ip"), pytest.mark.needs_root]

# The script's own namespace is the hardened host, and `laptop` is a neighbour on its link.
LINK = """
mount -t tmpfs tmpfs /run
ip netns add laptop
ip link add wire type veth peer name wire netns laptop
ip address add 192.0.2.1/24 dev wire; ip address add 2001:db8::1/64 dev wire nodad
ip -n laptop address add 192.0.2.2/24 dev wire; ip -n laptop address add 2001:db8::2/64 dev wire nodad
ip link set wire up; ip -n laptop link set wire up
ip -n laptop route add default dev wire
exec "$@"
"""
HOST = """
import socket, struct, subprocess, sys
targets = [("224.0.0.251", 5353), ("ff02::fb%wire", 5353), ("192.0.2.1", 5353), ("224.0.0.251", 1900)]
index = struct.pack("i", socket.if_nametoindex("wire"))
listeners = []
for port in (5353, 1900):
    listener = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
    listener.bind(("::", port))
    listener.settimeout(0.3)
    listener.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, socket.inet_aton("224.0.0.251") + bytes(4) + index)
    group = socket.inet_pton(socket.AF_INET6, "ff02::fb")
    listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP, group + index)
    listeners.append(listener)

def heard():
    subprocess.run(["ip", "netns", "exec", "laptop", sys.executable, "-c", sys.argv[1], repr(targets)], check=True)
    got = set()
    for listener in listeners:
        try:
            while True:
                got.add(listener.recv(100).decode())
        except TimeoutError:
            pass
    return got

for _ in range(50):  # the link takes a moment to come up
    if len(before := heard()) == len(targets):
        break
subprocess.run(["nft", "--file", "-"], check=True)
print(len(before), *sorted(heard()))
"""
LAPTOP = """
import ast, socket, sys
for host, port in ast.literal_eval(sys.argv[1]):
    family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM, flags=socket.AI_NUMERICHOST)[0]
    socket.socket(family, kind).sendto(f"{host}/{port}".encode(), address)
"""


def test_a_lookup_of_the_hosts_local_name_gets_in_and_other_datagrams_do_not():
    command = ["unshare", "--net", "--mount", "sh", "-ec", LINK, "-", sys.executable, "-c", HOST, LAPTOP]
    done = subprocess.run(command, input=template("firewall.nft", ssh_ports="22"), capture_output=True, text=True)
    assert done.stdout.split() == ["4", "224.0.0.251/5353", "ff02::fb%wire/5353"], done.stderr
