"""Tell a sender that its job failed for want of the network or a program, and what the owner could allow.

A hint is worked out from what the result shows anyway, so it says nothing that the view withholds.
"""

import re

from homing_pigeon.execution.environment import Network
from homing_pigeon.protocol.replies import JobResult

_NOT_FOUND = 127
_TAIL_CHARS = 8000
_MOST_HOSTS = 5
_NO_CONNECTION = re.compile(
    r"(?i)(?:could not|unable to|cannot|failed to) resolve (?:host|address|')|failed to lookup address|unknown host"
    r"|temporary failure (?:in name resolution|resolving)|name or service not known|network is unreachable"
    r"|\b(?:EAI_AGAIN|ENOTFOUND|ENETUNREACH)\b|UnknownHostException|UnresolvedAddressException|dial tcp: lookup"
)
_NAME = r"['\u2018]?([\w./+-]{1,100})['\u2019]?"
_NO_PROGRAM = re.compile(
    rf"(?m): {_NAME}: (?:command )?not found$|spawn(?:Sync)? {_NAME} ENOENT|Cannot run program \"{_NAME}\""
    rf"|^(?:bwrap: execvp|(?:/usr/bin/)?env:|make(?:\[\d+\])?:) {_NAME}: No such file"
    rf"|in _execute_child\n.{{0,200}}\nFileNotFoundError: .{{0,60}}: {_NAME}$"
)


def hint_for(result: JobResult, exit_code: int, network: Network) -> str:
    """The hint for a result. It is empty unless a host was refused, or the job failed for a reason known here."""
    if exit_code == 0:  # a tool may take the proxy's refusal for a page, or a later command may hide the failure
        return _network_hint("", result.get("refused_hosts", []), network)
    text = "\n".join(stream[-_TAIL_CHARS:] for stream in (result.get("stdout", ""), result.get("stderr", "")))
    hints = (_network_hint(text, result.get("refused_hosts", []), network), _program_hint(text, exit_code))
    return " ".join(filter(None, (*hints, _memory_hint(text))))


def _network_hint(text: str, refused_hosts: list[str], network: Network) -> str:
    if refused_hosts:
        hosts = ", ".join(refused_hosts[:_MOST_HOSTS])
        return (
            f"The job was not allowed to reach {hosts}. The owner could add that to this key's allowed_hosts."
            " A key with may_ask can ask for it with request_access."
        )
    if network == "open" or not _NO_CONNECTION.search(text):
        return ""
    if network == "none":
        return "The job has no network. The owner could list the hosts that it needs in this key's allowed_hosts."
    return (
        "The job can reach the network only through the proxy in $https_proxy, which this tool did not use."
        " Give it the proxy, or the owner could set security.confinement.network to open."
    )


def _program_hint(text: str, exit_code: int) -> str:
    if found := _NO_PROGRAM.search(text):
        missing = f"The program {found[found.lastindex or 0]} was not found."
    elif exit_code == _NOT_FOUND:
        missing = "Exit code 127 means that a program was not found."
    else:
        return ""
    return (
        f"{missing} The owner could install it. The sandbox shows a program outside /usr only if its folder is in"
        " security.confinement.extra_ro_binds."
    )


def _memory_hint(text: str) -> str:
    if "Sanitizer failed to allocate" not in text:
        return ""
    return "A sanitizer reserves more memory than max_memory_bytes. Run `ulimit -d unlimited` before it."
