"""What a request for hosts means to the owner: the warnings on its card, and the grants that approving it makes."""

import ipaddress
from collections.abc import Iterator

from homing_pigeon.config.settings import Settings
from homing_pigeon.context import AppContext
from homing_pigeon.errors import UsageError
from homing_pigeon.execution.network.addresses import is_public, split_port
from homing_pigeon.protocol.access import AccessRequest
from homing_pigeon.protocol.admission import read_shape
from homing_pigeon.protocol.fields import format_time
from homing_pigeon.store.database import Database
from homing_pigeon.store.host_grants import HostGrant, HostGrants
from homing_pigeon.store.jobs import JobRecord, Ledger

_LOCAL_DOMAINS = (".local", ".localhost", ".internal", ".lan", ".home", ".home.arpa")


def host_warnings(entry: str) -> Iterator[str]:
    """What the owner could overlook in one host, which is in its canonical spelling."""
    host, port = split_port(entry)
    ports = "" if port else ", on every port"
    try:
        network = ipaddress.ip_network(host)
    except ValueError:
        yield from _name_warnings(host, ports)
        return
    if network.num_addresses > 1:
        yield f"{entry} is a whole network. Like a wildcard, it opens every address in it, private ones too."
    elif not is_public(network.network_address):
        yield f"{entry} is a private address. It opens this machine or your own network to jobs{ports}."


def _name_warnings(name: str, ports: str) -> Iterator[str]:
    if name.startswith("*."):
        yield f"{name} is a wildcard. It opens every name under {name[2:]}, whoever runs it."
    if any(label.startswith("xn--") for label in name.split(".")):
        yield f"{name} is punycode for a name with letters outside ASCII. It may be a look-alike of one that you know."
    if name == "localhost":
        yield f"localhost is a private address. It opens this machine's own services to jobs{ports}."
    elif "." not in name or name.endswith(_LOCAL_DOMAINS):
        yield f"{name} looks like a private name. Jobs reach a private address only if that is allowed too."


def grant_requested_hosts(db: Database, record: JobRecord, settings: Settings, *, for_good: bool) -> None:
    """Call it in the transaction that approves the request, so that the grants hold from the very next job."""
    key = settings.keyring.find(record.key_name)  # there is none to find while a stopped box's config is broken
    if key and not ((policy := settings.written_policy(key)) and policy.may_ask):
        raise UsageError(f"The key {key.name} no longer has may_ask. Set it again, or deny job {record.job_id}.")
    request = read_shape(AccessRequest, Ledger(db).request(record) or {})
    HostGrants(db).add(record.key, request.hosts, record.job_id, request.reason, for_good=for_good)


def drop_ended_grants(context: AppContext) -> None:
    """Delete the grants that have expired, and those whose key has been revoked or removed."""
    grants = HostGrants(context.db)
    with context.db.transaction():
        grants.keep_only({grant.id for grant in grants.in_force() if context.principals.find(grant.principal)})


def grant_term(grant: HostGrant) -> str:
    return "for good" if grant.expires_at is None else f"until {format_time(grant.expires_at)}"


def grant_report(grant: HostGrant) -> dict[str, str]:
    """A grant as its key is told of it."""
    return {"host": grant.host} | ({} if grant.expires_at is None else {"expires_at": format_time(grant.expires_at)})
