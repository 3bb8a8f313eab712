"""The members of a `request_access` job, and the one spelling of each host that it may name."""

import ipaddress
import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from homing_pigeon.protocol.fields import Text
from homing_pigeon.protocol.messages import Job

MAX_HOSTS = 16
MAX_REASON_CHARS = 500

_MAX_NAME_CHARS = 253
_WITH_PORT = re.compile(r"(?P<host>\[.*\]|[^:]*):(?P<port>[0-9]{1,5})")
_NAME = re.compile(r"(\*\.)?([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
# Resolvers read a name such as 2130706433 or 0x7f.1 as an address, which the owner would not recognize.
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_FORMS = "give host, host:port, *.domain, an address or a network, and no URL"


def canonical_host(text: str) -> str:
    """An entry for a list of hosts, in lower case, and in punycode if it is not ASCII. Raises ValueError."""
    host, port = text.strip(), ""
    if found := _WITH_PORT.fullmatch(host):
        if not 0 < int(found["port"]) < 65536:
            raise ValueError("a port is from 1 to 65535")
        host, port = found["host"], f":{int(found['port'])}"
    if "%" in host or (port and "/" in host):
        raise ValueError(_FORMS)
    try:
        network = ipaddress.ip_network(host.removeprefix("[").removesuffix("]"), strict=False)
    except ValueError:
        return _canonical_name(host) + port
    if network.num_addresses > 1:
        return str(network)
    address = network.network_address
    return f"[{address}]{port}" if address.version == 6 else f"{address}{port}"


def _canonical_name(host: str) -> str:
    try:
        name = host.encode("idna").decode().lower().removesuffix(".")
    except UnicodeError:
        raise ValueError(_FORMS) from None
    if not _NAME.fullmatch(name) or len(name) > _MAX_NAME_CHARS:
        raise ValueError(_FORMS)
    if _NUMBER.fullmatch(name.rpartition(".")[2]):
        raise ValueError("write an address as four decimal numbers, such as 192.0.2.7")
    return name


Host = Annotated[str, Field(max_length=300), AfterValidator(canonical_host)]


class AccessRequest(Job):
    """Asks the owner to let the key's later jobs reach these hosts."""

    hosts: Annotated[
        list[Host], Field(min_length=1, max_length=MAX_HOSTS), AfterValidator(lambda hosts: [*dict.fromkeys(hosts)])
    ]
    reason: Annotated[Text, Field(min_length=1, max_length=MAX_REASON_CHARS)]

    @model_validator(mode="after")
    def _only_asks(self) -> Self:
        self.refuse_members("workspace")
        return self
