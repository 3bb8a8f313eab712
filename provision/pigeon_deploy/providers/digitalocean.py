"""DigitalOcean. A tag marks the droplet. Keys and firewalls cannot be tagged, so their names are the label."""

import itertools
import os
from collections.abc import Callable
from functools import cached_property, partial

from homing_pigeon.errors import Unavailable
from pigeon_deploy.providers.rented import ANYWHERE, RentedHost, Server, ServerOffer, SoldOut
from pigeon_deploy.providers.rest import Api, Json, Refused
from pigeon_deploy.providers.target import LABEL, Resource, ensure, poll, token_from

TOKEN_VARIABLES = ("DIGITALOCEAN_ACCESS_TOKEN", "DIGITALOCEAN_TOKEN")


class DigitalOcean(RentedHost):
    title = "DigitalOcean"
    blocked_mail_ports = frozenset({25, 465, 587})

    @cached_property
    def _api(self) -> Api:
        base = os.environ.get("DIGITALOCEAN_API_URL", "https://api.digitalocean.com").rstrip("/")
        return Api(self.title, f"{base}/v2", f"Bearer {token_from(self.title, *TOKEN_VARIABLES)}", TOKEN_VARIABLES[0])

    @property
    def _name(self) -> str:
        return f"{LABEL}-{self.record.name}"

    @property
    def _tag(self) -> str:
        return f"{LABEL}:{self.record.name}"

    def _list(self, path: str, key: str, **query: str) -> list[Json]:
        found: list[Json] = []
        for page in itertools.count(1):  # counted here: following the reply's link would send the token wherever it led
            reply = self._api.get(path, page=page, per_page=200, **query)
            found += reply.get(key) or []
            if not reply.get("links", {}).get("pages", {}).get("next"):
                break
        return found

    def _droplets(self) -> list[Json]:
        return self._list("/droplets", "droplets", tag_name=self._tag)

    def _firewalls(self) -> list[Json]:
        named = [each for each in self._list("/firewalls", "firewalls") if each["name"] == self._name]
        return [each for each in named if self._tag in (each.get("tags") or [])]

    def _keys(self) -> list[Json]:
        return [each for each in self._list("/account/keys", "ssh_keys") if each["name"] == self._tag]

    def _tags(self) -> list[Json]:
        return [each for each in self._list("/tags", "tags") if each["name"] == self._tag]

    def _ensure(self, kind: str, find: Callable[[], list[Json]], path: str, body: Json) -> Json:
        what = "the " + kind.replace("ssh_", "SSH ")
        return ensure(what, lambda: next(iter(find()), None), lambda: dict(self._api.post(path, body)[kind]))

    def find_server(self) -> Server | None:
        for droplet in self._droplets():
            return Server(droplet["size_slug"], droplet["region"]["slug"], "amd64", _address(droplet))
        return None

    def offers(self) -> list[ServerOffer]:
        regions = {each["slug"] for each in self._list("/regions", "regions") if each["available"]}
        return [
            ServerOffer(
                size["price_monthly"], size["slug"], region, "amd64", f"{size['price_monthly']:.2f} USD a month"
            )
            for size in self._list("/sizes", "sizes")
            for region in regions.intersection(size["regions"])
            if size["available"]
        ]

    def ensure_server(self, offer: ServerOffer | None, public_key: str) -> str:
        for key in self._keys():
            if key["public_key"].split()[:2] != public_key.split()[:2]:  # left by a run whose record was lost
                self._api.delete(f"/account/keys/{key['id']}")
        key = self._ensure("ssh_key", self._keys, "/account/keys", {"name": self._tag, "public_key": public_key})
        self._ensure("tag", self._tags, "/tags", {"name": self._tag})
        self._ensure("firewall", self._firewalls, "/firewalls", self._firewall())
        if offer:
            self._create_droplet(offer, key["id"])
        if not (address := poll(self._address_once_up, tries=150)):
            raise Unavailable("The droplet has not come up in five minutes. Run the command again to keep waiting.")
        return address

    def _firewall(self) -> Json:
        """A firewall for the tag, so that it applies from the droplet's start. Outbound traffic needs rules too."""
        anywhere = {"addresses": ANYWHERE}
        return {
            "name": self._name,
            "tags": [self._tag],
            "inbound_rules": [{"protocol": "tcp", "ports": "22", "sources": anywhere}],
            "outbound_rules": [
                {"protocol": protocol, "ports": "0", "destinations": anywhere} for protocol in ("tcp", "udp", "icmp")
            ],
        }

    def _create_droplet(self, offer: ServerOffer, key_id: int) -> None:
        droplet = {
            "name": self._name,
            "size": offer.size,
            "region": offer.region,
            "image": "debian-13-x64",
            "ssh_keys": [key_id],
            "tags": [self._tag],
            "with_droplet_agent": False,
        }
        try:
            self._ensure("droplet", self._droplets, "/droplets", droplet)
        except Refused as refusal:
            if refusal.status == 422 and "available" in str(refusal):
                raise SoldOut(str(refusal)) from refusal
            raise

    def _address_once_up(self) -> str | None:
        for droplet in self._droplets():
            if address := _address(droplet):
                return address
            if droplet["status"] != "new":
                raise Unavailable(f"The droplet is {droplet['status']}. Turn it on in DigitalOcean's console.")
            actions = self._list(f"/droplets/{droplet['id']}/actions", "actions")
            if any(action["type"] == "create" and action["status"] == "errored" for action in actions):
                self._api.delete(f"/droplets/{droplet['id']}")
                raise Unavailable("DigitalOcean failed to create the droplet, so it was deleted.")
        return None

    def resources(self) -> list[Resource]:
        kinds = (
            ("droplet", self._droplets(), "/droplets/{id}"),
            ("firewall", self._firewalls(), "/firewalls/{id}"),
            ("SSH key", self._keys(), "/account/keys/{id}"),
            ("tag", self._tags(), "/tags/{name}"),
        )
        return [
            Resource(f"{kind} {each['name']}", kind == "droplet", partial(self._api.delete, path.format_map(each)))
            for kind, found, path in kinds
            for each in found
        ]


def _address(droplet: Json) -> str | None:
    public = (each["ip_address"] for each in droplet["networks"].get("v4", []) if each["type"] == "public")
    return next(public, None) if droplet["status"] == "active" else None
