"""The variables that lead a job's tools to its proxy."""

import socket
from collections.abc import Mapping, Sequence

from homing_pigeon.execution.network.addresses import HostList

PROXY_PORT = 3128
NODE_PRELOAD = "/etc/node-proxy.cjs"


def with_proxy_variables(env: Mapping[str, str], hosts: Sequence[str]) -> dict[str, str]:
    """`env` with the proxy's variables added. Its own options for Java and Node are kept, after the proxy's."""
    # A listed loopback address is the machine's, so then the proxy must see those requests and tell the two apart.
    direct = [] if HostList(hosts).includes_loopback else ["localhost", "127.0.0.1", "::1", socket.gethostname()]
    added = dict.fromkeys(("http_proxy", "https_proxy"), f"http://127.0.0.1:{PROXY_PORT}")
    added |= {"no_proxy": ",".join(direct)} if direct else {}
    added |= {name.upper(): value for name, value in added.items()} | {"NODE_USE_ENV_PROXY": "1"}
    java = [f"-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={PROXY_PORT}" for scheme in ("http", "https")]
    java += [f"-Dhttp.nonProxyHosts={'|'.join(direct)}", "-Daether.connector.http.useSystemProperties=true"]
    options = {"JAVA_TOOL_OPTIONS": " ".join(java), "NODE_OPTIONS": f"--require {NODE_PRELOAD}"}
    return {**added, **env} | {name: f"{ours} {env.get(name, '')}".strip() for name, ours in options.items()}
