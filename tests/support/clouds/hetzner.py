"""Hetzner Cloud. It publishes no description that we may use, so this fake is held to the hcloud client's models."""

import hcloud

from tests.support.clouds.server import FakeCloud, Refusal, one_of, page_of, route

MODELS = {
    "server": hcloud.servers.Server,
    "server_type": hcloud.server_types.ServerType,
    "firewall": hcloud.firewalls.Firewall,
    "ssh_key": hcloud.ssh_keys.SSHKey,
    "action": hcloud.actions.Action,
}


def _size(number, name, architecture, price, available=True, deprecation=None):
    places, stock = ("fsn1", "hel1"), {"available": available, "recommended": False, "deprecation": deprecation}
    return {
        "id": number,
        "name": name,
        "architecture": architecture,
        "locations": [{"id": 1, "name": at, **stock} for at in places],
        "prices": [{"location": at, "price_monthly": {"net": price, "gross": price}} for at in places],
    }


SIZES = [
    _size(1, "cpx42", "x86", "25.4900"),
    _size(2, "cx11", "x86", "2.0000", deprecation={"announced": "2025-01-01T00:00:00Z"}),
    _size(3, "cx13", "x86", "3.0000", available=False),
    _size(4, "cax11", "arm", "4.4900"),
    _size(5, "cx23", "x86", "3.9900"),
]


class FakeHetzner(FakeCloud):
    kind, token_variable = "hetzner", "HCLOUD_TOKEN"
    creates = ("POST /ssh_keys", "POST /firewalls", "POST /servers")

    def __init__(self):
        super().__init__()
        self.environment = {"HCLOUD_ENDPOINT": self.url + "/v1"}
        self.held = {"ssh_keys": [], "firewalls": [], "servers": []}
        self.actions, self.detaching = [], set()
        self.on_create = lambda public_key: None
        for name, labels in (("web", {}), ("pigeon", {}), ("pigeon-deploy-other", {"pigeon-deploy": "other"})):
            self._add("ssh_keys", {"name": name, "labels": labels, "public_key": f"ssh-ed25519 {name}"})
            self._add("firewalls", {"name": name, "labels": labels, "rules": []})
            self._add_server({"name": name, "labels": labels, "server_type": "cx23", "location": "fsn1"})

    def inventory(self):
        return {(kind, each["id"]) for kind, items in self.held.items() for each in items}

    def machines(self):
        return [each for each in self.held["servers"] if each["labels"].get("pigeon-deploy") == "pigeon"]

    def error(self, refusal):
        return {"error": {"code": refusal.code, "message": refusal.message, "details": {}}}

    def check(self, exchange):
        for key, value in (exchange.reply or {}).items():
            if model := MODELS.get(key.removesuffix("s").removeprefix("next_")):
                for item in value if isinstance(value, list) else [value]:
                    assert set(item) <= set(model.__api_properties__), (key, item)

    def _add(self, kind, item):
        if any(each["name"] == item["name"] for each in self.held[kind]):
            raise Refusal(409, "uniqueness_error", "name is already used")
        self.held[kind].append(item := {"id": next(self.ids), **item})
        return item

    def _add_server(self, body):
        firewalls = [{"id": each["firewall"], "status": "applied"} for each in body.get("firewalls", [])]
        address = {"id": 1, "ip": "127.0.0.1", "blocked": False, "dns_ptr": ""}
        server = {
            "name": body["name"],
            "labels": body["labels"],
            "status": "initializing",
            "server_type": one_of(SIZES, body["server_type"], "name"),
            "location": {"id": 1, "name": body["location"]},
            "public_net": {"ipv4": address, "ipv6": None, "floating_ips": [], "firewalls": firewalls},
        }
        return self._add("servers", server)

    def _act(self, command, server):
        action = {"id": next(self.ids), "command": command, "status": "running", "error": None}
        self.actions.append(action := action | {"resources": [{"id": server["id"], "type": "server"}]})
        return action

    def _page(self, key, items, request):
        items, following = page_of(items, request)
        return 200, {key: items, "meta": {"pagination": {"page": 1, "per_page": 2, "next_page": following}}}

    @route("GET /pricing")
    def pricing(self, request):
        return 200, {"pricing": {"currency": "EUR"}}

    @route("GET /server_types")
    def sizes(self, request):
        return self._page("server_types", SIZES, request)

    @route("GET /(ssh_keys|firewalls|servers)")
    def search(self, request, kind):
        label, _, value = request.query["label_selector"].partition("=")
        return self._page(kind, [each for each in self.held[kind] if each["labels"].get(label) == value], request)

    @route("POST /(ssh_key|firewall)s")
    def create(self, request, kind):
        created = dict(request.body)
        if kind == "firewall":
            created["rules"] = [{"destination_ips": [], "description": None} | rule for rule in created["rules"]]
        return 201, {kind: self._add(f"{kind}s", created)}

    @route("POST /servers")
    def create_server(self, request):
        if self.sold_out:
            raise Refusal(412, "resource_unavailable", "server type is unavailable")
        (key,) = [one_of(self.held["ssh_keys"], each) for each in request.body["ssh_keys"]]
        server = self._add_server(request.body)
        self.on_create(key["public_key"])
        first, second = self._act("create_server", server), self._act("start_server", server)
        return 201, {"server": server, "action": first, "next_actions": [second], "root_password": None}

    @route(r"GET /servers/(\d+)")
    def server(self, request, number):
        return 200, {"server": one_of(self.held["servers"], number)}

    @route(r"GET /servers/(\d+)/actions")
    def server_actions(self, request, number):
        return self._page(
            "actions", [each for each in self.actions if each["resources"][0]["id"] == int(number)], request
        )

    @route(r"GET /actions/(\d+)")
    def action(self, request, number):
        """An action ends just after it is first looked at."""
        action = one_of(self.actions, number)
        seen = dict(action)
        if action["status"] == "running":
            server = one_of(self.held["servers"], action["resources"][0]["id"])
            action["status"] = "success"
            if action["command"] == "create_server" and self.failing:
                action.update(status="error", error={"code": "action_failed", "message": "Action failed"})
            elif action["command"] == "start_server":
                server["status"] = "running"
            elif action["command"] == "delete_server":
                self.held["servers"].remove(server)
                self.detaching |= {each["id"] for each in server["public_net"]["firewalls"]}
        return 200, {"action": seen}

    @route(r"DELETE /servers/(\d+)")
    def delete_server(self, request, number):
        return 200, {"action": self._act("delete_server", one_of(self.held["servers"], number))}

    @route(r"DELETE /(ssh_keys|firewalls)/(\d+)")
    def delete(self, request, kind, number):
        applied = {each["id"] for server in self.held["servers"] for each in server["public_net"]["firewalls"]}
        if int(number) in applied | self.detaching:
            self.detaching.discard(int(number))
            raise Refusal(403, "resource_in_use", "firewall is still in use")
        self.held[kind].remove(one_of(self.held[kind], number))
        return 204, None
