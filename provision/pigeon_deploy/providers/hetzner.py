"""Hetzner Cloud, through its own client, which pages and waits out rate limits."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import hcloud
import requests
from hcloud.actions import ActionFailedException, ActionTimeoutException
from hcloud.firewalls import BoundFirewall, FirewallRule
from hcloud.images import Image
from hcloud.locations import Location
from hcloud.server_types import ServerType
from hcloud.servers import BoundServer
from hcloud.ssh_keys import BoundSSHKey

from homing_pigeon import __version__
from homing_pigeon.errors import PigeonError, Unavailable
from pigeon_deploy.images import Architecture
from pigeon_deploy.providers import target
from pigeon_deploy.providers.rented import ANYWHERE, RentedHost, Server, ServerOffer, SoldOut
from pigeon_deploy.providers.target import LABEL, ReplyLost, Resource, ensure, poll, token_from

ARCHITECTURES: dict[str, Architecture] = {"x86": "amd64", "arm": "arm64"}


class _Busy(Unavailable):
    """Another action holds the resource for now."""


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except hcloud.APIException as error:
        if error.code in ("unauthorized", "token_readonly"):
            raise PigeonError("Hetzner does not accept the token. Put a read-write one in HCLOUD_TOKEN.") from error
        # The client repeats a create that timed out, so a taken name may come from its own first try.
        maybe_done = error.code in ("uniqueness_error", "server_error", "timeout") or isinstance(error.code, int)
        kinds = {"resource_unavailable": SoldOut, "resource_in_use": _Busy, "locked": _Busy}
        kind = ReplyLost if maybe_done else kinds.get(str(error.code), PigeonError)
        raise kind(f"Hetzner refused: {error.message} ({error.code}).") from error
    except (ActionFailedException, ActionTimeoutException) as error:
        raise Unavailable(f"Hetzner did not finish {error.action.command}: {error}.") from error
    except requests.RequestException as error:
        raise ReplyLost(f"Hetzner did not answer: {error}.") from error


class Hetzner(RentedHost):
    title = "Hetzner"
    blocked_mail_ports = frozenset({25, 465})

    @cached_property
    def _cloud(self) -> Any:
        return hcloud.Client(
            token_from(self.title, "HCLOUD_TOKEN"),
            api_endpoint=os.environ.get("HCLOUD_ENDPOINT", "https://api.hetzner.cloud/v1"),
            application_name="pigeon-deploy",
            application_version=__version__,
            poll_interval=target.PAUSE_SEC,
            timeout=60,
        )

    @_explained()
    def _ours(self, collection: Any) -> list[Any]:
        return list(collection.get_all(label_selector=f"{LABEL}={self.record.name}"))

    def _ensure(self, what: str, collection: Any, create: Callable[..., Any]) -> Any:
        named = partial(create, name=f"{LABEL}-{self.record.name}", labels={LABEL: self.record.name})
        return ensure(what, lambda: next(iter(self._ours(collection)), None), _explained()(named))

    def find_server(self) -> Server | None:
        for server in self._ours(self._cloud.servers):
            size = server.server_type
            address = server.public_net.ipv4.ip if server.status == "running" else None
            return Server(size.name, server.location.name, ARCHITECTURES[size.architecture], address)
        return None

    @_explained()
    def offers(self) -> list[ServerOffer]:
        currency = self._cloud.request("GET", "/pricing")["pricing"]["currency"]
        offers = []
        for size in self._cloud.server_types.get_all():
            stocked = {at.location.name for at in size.locations if at.available is not False and not at.deprecation}
            for price in size.prices:
                if price["location"] in stocked and size.architecture in ARCHITECTURES:
                    monthly = float(price["price_monthly"]["gross"])
                    words = f"{monthly:.2f} {currency} a month, plus its IPv4 address"
                    offers.append(
                        ServerOffer(monthly, size.name, price["location"], ARCHITECTURES[size.architecture], words)
                    )
        return offers

    @_explained()
    def ensure_server(self, offer: ServerOffer | None, public_key: str) -> str:
        key, firewall = self._ensure_key(public_key), self._ensure_firewall()

        def create(**naming: Any) -> Any:
            if not offer:
                raise Unavailable("The server was deleted a moment ago. Run the command again.")
            return self._cloud.servers.create(
                server_type=ServerType(name=offer.size),
                location=Location(name=offer.region),
                image=Image(name="debian-13"),
                ssh_keys=[key],
                firewalls=[firewall],
                **naming,
            ).server

        return self._await(self._ensure("the server", self._cloud.servers, create))

    def _ensure_key(self, public_key: str) -> BoundSSHKey:
        keys = self._cloud.ssh_keys
        for key in self._ours(keys):
            if key.public_key.split()[:2] != public_key.split()[:2]:  # left by a run whose record was lost
                key.delete()
        made: BoundSSHKey = self._ensure("the SSH key", keys, partial(keys.create, public_key=public_key))
        return made

    def _ensure_firewall(self) -> BoundFirewall:
        firewalls = self._cloud.firewalls
        rules = [FirewallRule(direction="in", protocol="tcp", port="22", source_ips=ANYWHERE)]  # all may leave
        made: BoundFirewall = self._ensure(
            "the firewall", firewalls, lambda **naming: firewalls.create(rules=rules, **naming).firewall
        )
        return made

    def _await(self, server: Any) -> str:
        """Wait until the server runs, and return its address. Its actions are fetched, so that a resumed run works."""
        for action in server.get_actions() if server.status != "running" else []:
            try:
                if action.status == "running" or action.command == "create_server":
                    action.wait_until_finished()
            except ActionFailedException as error:
                if action.command != "create_server":
                    raise
                self._delete_server(server)
                raise Unavailable(f"Hetzner failed to create the server, so it was deleted: {error}.") from error
        server.reload()
        if server.status != "running":
            raise Unavailable(f"The server is {server.status}. Turn it on in Hetzner's console, and run this again.")
        return str(server.public_net.ipv4.ip)

    def resources(self) -> list[Resource]:
        cloud = self._cloud
        servers = [
            Resource(f"server {each.name} ({each.server_type.name})", True, partial(self._delete_server, each))
            for each in self._ours(cloud.servers)
        ]
        return servers + [
            Resource(f"{kind} {each.name}", False, partial(_when_free, each.delete))
            for kind, collection in (("firewall", cloud.firewalls), ("SSH key", cloud.ssh_keys))
            for each in self._ours(collection)
        ]

    @staticmethod
    def _delete_server(server: BoundServer) -> None:
        _when_free(lambda: server.delete().wait_until_finished())


def _when_free(delete: Callable[[], object]) -> None:
    """Call `delete` until the resource is free. A firewall stays in use for a moment after its server has gone."""

    def attempt() -> bool:
        try:
            _explained()(delete)()
        except _Busy:
            return False
        return True

    if not poll(attempt, tries=30):
        raise Unavailable("Hetzner says that it is still in use. Detach it in Hetzner's console.")
