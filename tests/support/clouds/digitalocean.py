"""DigitalOcean, where droplets' names may repeat, so that a create sent twice buys two."""

import uuid

from tests.support.clouds.server import FakeCloud, Refusal, one_of, page_of, route


def _size(slug, price, regions, available=True):
    shape = {"memory": 512, "vcpus": 1, "disk": 10, "transfer": 0.5, "description": "Basic", "available": available}
    return {"slug": slug, "price_monthly": price, "price_hourly": price / 672, "regions": regions, **shape}


SIZES = [
    _size("s-2vcpu-4gb", 24, ["ams3", "fra1"]),
    _size("retired", 2, ["fra1"], available=False),
    _size("s-1vcpu-1gb", 6, ["ams3", "fra1"]),
    _size("s-1vcpu-512mb-10gb", 4, ["ams2", "fra1"]),
]
REGIONS = [
    {"slug": slug, "name": slug, "features": [], "sizes": [], "available": slug != "ams2"}
    for slug in ("ams2", "ams3", "fra1")
]


class FakeDigitalOcean(FakeCloud):
    kind, token_variable, prefix = "digitalocean", "DIGITALOCEAN_ACCESS_TOKEN", "/v2"
    creates = ("POST /account/keys", "POST /tags", "POST /firewalls", "POST /droplets")
    specification = ("digitalocean.json", "")

    def __init__(self):
        super().__init__()
        self.environment = {"DIGITALOCEAN_API_URL": self.url}
        self.held = {"ssh_keys": [], "tags": [], "firewalls": [], "droplets": []}
        self.actions = {}
        for name, tag in (("web", "web"), ("pigeon-deploy-pigeon", "lookalike"), ("other", "pigeon-deploy:other")):
            self.held["ssh_keys"].append({"id": next(self.ids), "name": tag, "public_key": f"ssh-ed25519 {name}"})
            self.held["tags"].append({"name": tag})
            self.held["firewalls"].append({"id": str(uuid.uuid4()), "name": name, "tags": [tag]})
            self._add_droplet({"name": name, "tags": [tag], "size": "s-1vcpu-1gb", "region": "fra1"})

    def inventory(self):
        return {(kind, each.get("id", each["name"])) for kind, items in self.held.items() for each in items}

    def machines(self):
        return [each for each in self.held["droplets"] if "pigeon-deploy:pigeon" in each["tags"]]

    def error(self, refusal):
        return {"id": refusal.code, "message": refusal.message, "request_id": str(uuid.uuid4())}

    def _add_droplet(self, body):
        droplet = {
            "id": next(self.ids),
            "name": body["name"],
            "tags": body["tags"],
            "status": "new",
            "locked": False,
            "size": one_of(SIZES, body["size"], "slug"),
            "size_slug": body["size"],
            "networks": {"v4": []},
            "region": one_of(REGIONS, body["region"], "slug"),
            "created_at": "2026-01-01T00:00:00Z",
            "image": {},
            "memory": 512,
            "vcpus": 1,
            "disk": 10,
            "next_backup_window": None,
            **{name: [] for name in ("features", "backup_ids", "snapshot_ids", "volume_ids")},
        }
        self.held["droplets"].append(droplet)
        self.actions[droplet["id"]] = {"id": next(self.ids), "type": "create", "status": "in-progress"}
        return droplet

    def _page(self, key, items, request):
        shown, following = page_of(items, request)
        links = {"pages": {"next": f"{self.url}{request.path}?page={following}"}} if following else {}
        return 200, {key: shown, "links": links, "meta": {"total": len(items)}}

    @route("GET /(sizes|regions|tags|firewalls|account/keys)")
    def listing(self, request, kind):
        key = kind.replace("account/", "ssh_")
        return self._page(key, ({"sizes": SIZES, "regions": REGIONS} | self.held)[key], request)

    @route("GET /droplets")
    def droplets(self, request):
        tagged = [each for each in self.held["droplets"] if request.query["tag_name"] in each["tags"]]
        return self._page("droplets", tagged, request)

    @route("POST /account/keys")
    def create_key(self, request):
        if any(each["public_key"] == request.body["public_key"] for each in self.held["ssh_keys"]):
            raise Refusal(422, "unprocessable_entity", "SSH Key is already in use on your account")
        self.held["ssh_keys"].append(key := {"id": next(self.ids), **request.body})
        return 201, {"ssh_key": key}

    @route("POST /tags")
    def create_tag(self, request):
        self.held["tags"].append(request.body)
        return 201, {"tag": request.body}

    @route("POST /firewalls")
    def create_firewall(self, request):
        for tag in request.body["tags"]:
            one_of(self.held["tags"], tag, "name")
        self.held["firewalls"].append(firewall := {"id": str(uuid.uuid4()), "status": "succeeded", **request.body})
        return 202, {"firewall": firewall}

    @route("POST /droplets")
    def create_droplet(self, request):
        if self.sold_out:
            raise Refusal(422, "unprocessable_entity", "Size is not available in this region.")
        one_of(self.held["ssh_keys"], *request.body["ssh_keys"])
        droplet = self._add_droplet(request.body)
        return 202, {"droplet": droplet, "links": {"actions": [{"id": self.actions[droplet["id"]]["id"]}]}}

    @route(r"GET /droplets/(\d+)/actions")
    def droplet_actions(self, request, number):
        """The create ends just after it is first looked at."""
        droplet, action = one_of(self.held["droplets"], number), self.actions[int(number)]
        seen = dict(action)
        action["status"] = "errored" if self.failing else "completed"
        if not self.failing:
            addresses = [{"type": "private", "ip_address": "127.0.0.2"}, {"type": "public", "ip_address": "127.0.0.1"}]
            droplet.update(status="active", networks={"v4": addresses})
        return self._page("actions", [seen], request)

    @route("DELETE /(droplets|firewalls|tags|account/keys)/(.+)")
    def delete(self, request, kind, value):
        items = self.held[kind.replace("account/", "ssh_")]
        items.remove(one_of(items, value, "name" if kind == "tags" else "id"))
        return 204, None
