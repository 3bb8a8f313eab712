"""The variables that lead a job's tools to its proxy, and those that stand for its secrets."""

import socket
from collections.abc import Collection, Mapping, Sequence

from homing_pigeon.execution.network.addresses import HostList

PROXY_PORT = 3128
NODE_PRELOAD = "/etc/node-proxy.cjs"
TRUST_FILE = "/job-authorities.pem"

_NAME_THE_TRUST_FILE = (
    *("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"),
    *("CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE"),
)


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


def placeholder(name: str) -> str:
    """What a job has in place of a secret. It is the same for every job, so a git remote that holds it keeps working.

    Knowing it gives nothing: each job's proxy fills in only that job's secrets.
    """
    return f"pigeon-placeholder-for-{name}-0"


def with_secret_variables(env: Mapping[str, str], secret_names: Collection[str]) -> dict[str, str]:
    """`env` with each secret's placeholder, and the variables that make tools trust the job's authority."""
    trust = dict.fromkeys(_NAME_THE_TRUST_FILE if secret_names else (), TRUST_FILE)
    return {**trust, **env, **{name: placeholder(name) for name in secret_names}}
