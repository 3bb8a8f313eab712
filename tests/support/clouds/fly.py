"""Fly's Machines API. `boot` is called with each machine that starts, and its environment.

`run` is called with a healthy machine, and the words and the input of a command for it.
As on Fly, a new app and an image are not known at once. Time is `now`, in seconds, and passes only in `advance`.
"""

import re
from collections import Counter
from subprocess import CompletedProcess

from tests.support.clouds.server import FakeCloud, Refusal, one_of, route

APP = "/apps/([^/]+)"
MACHINE = APP + "/machines/([^/]+)"
TRIAL_SEC = 300


class FakeFly(FakeCloud):
    kind, token_variable, scheme = "fly", "FLY_API_TOKEN", "FlyV1"
    token = "fm2" + "_test,fm2" + "_discharge"
    creates = ("POST /apps", "POST /apps/[^/]+/volumes", "POST /apps/[^/]+/machines")
    specification = ("fly-machines.json", "/v1", {"POST /apps": {"wait"}})  # Fly's own client sends it

    def __init__(self):
        super().__init__()
        self.environment = {"FLY_FLAPS_BASE_URL": self.url}
        self.apps, self.leases, self.healthy = [], {}, {}
        self.new_app_answers = [404, 401, None, 404]  # to its first requests; None is the ordinary answer
        self.image_refusals, self._image_requests = 2, Counter()
        self.trial, self.now = False, 1_790_000_000
        self.boot = lambda machine, environment: True
        self.run = lambda machine, words, stdin: CompletedProcess(words, 0, "healthy\n", "")
        for name, network in (("web", "default"), ("pigeon-deploy-pigeon", "default"), ("b", "pigeon-deploy-other")):
            self._add_app(name, network)["volumes"].append({"id": f"vol_{name}", "name": "pigeon_state"})

    def inventory(self):
        inside = {(kind, each["id"]) for app in self.apps for kind in ("machines", "volumes") for each in app[kind]}
        return inside | {("app", app["name"]) for app in self.apps}

    def machines(self):
        return [machine for app in self.apps for machine in app["machines"]]

    def add_running_machine(self, deployment):
        machine = {"id": "m1", "state": "started", "config": {"metadata": {"pigeon-deploy": deployment}}}
        self._add_app("running", f"pigeon-deploy-{deployment}")["machines"].append(machine)
        self.healthy["m1"] = True

    def error(self, refusal):
        return {"error": refusal.message}

    def advance(self, seconds):
        self.now += seconds
        for machine in self.machines():
            started = next((each["timestamp"] // 1000 for each in machine["events"] if each["type"] == "start"), None)
            if self.trial and machine["state"] == "started" and self.now >= started + TRIAL_SEC:
                self.stop(machine, at=started + TRIAL_SEC + 2)

    def stop(self, machine, at=None):
        machine["state"] = "stopped"
        self._note(machine, "exit", at or self.now, request={"exit_event": {"requested_stop": True}})

    def _note(self, machine, kind, at, **more):
        event = {"type": kind, "status": machine["state"], "source": "flyd", "timestamp": at * 1000}
        machine.setdefault("events", []).insert(0, event | more)

    def _dispatch(self, line, request):
        if found := re.match(rf"\w+ {APP}", line):
            early = self._app(found[1])["early_answers"]
            if early and (status := early.pop(0)):
                raise Refusal(status, "", "app not found" if status == 404 else "unauthorized")
        return super()._dispatch(line, request)

    def _add_app(self, name, network):
        empty = {"machines": [], "volumes": [], "ips": [], "secrets": {}, "version": 0, "early_answers": []}
        self.apps.append({"name": name, "network": network} | empty)
        return self.apps[-1]

    def _app(self, name):
        return one_of(self.apps, name, "name")

    def _machine(self, app, machine_id):
        return one_of(self._app(app)["machines"], machine_id)

    def _launch(self, app, machine, body):
        if self.sold_out:
            raise Refusal(409, "", "insufficient memory available to fulfill request")
        if body.get("min_secrets_version") != app["version"]:
            raise Refusal(400, "", "the machine might start with stale secrets")
        volume = one_of(app["volumes"], body["config"]["mounts"][0]["volume"])
        if volume["region"] != machine["region"]:
            raise Refusal(400, "", "the volume is in another region")
        reference = body["config"]["image"]
        self._image_requests[reference] += 1
        if self._image_requests[reference] <= self.image_refusals:
            raise Refusal(400, "", f'failed to get manifest {reference}: {{"errors":[{{"code":"MANIFEST_UNKNOWN"}}]}}')
        state = "stopped" if machine.get("state") == "stopped" else "starting"
        machine.update(config=body["config"], instance_id=str(next(self.ids)), state=state)
        machine["image_ref"] = {"digest": reference.partition("@")[2]}
        self._boot(app, machine)
        return machine

    def _boot(self, app, machine):
        environment = machine["config"].get("env", {}) | app["secrets"]
        self.healthy[machine["id"]] = not self.failing and self.boot(machine, environment)

    @route("GET /platform/regions")
    def regions(self, request):
        return 200, {"nearest": "ams", "regions": [{"code": "ams"}, {"code": "iad"}, {"code": "x", "deprecated": True}]}

    @route("GET /apps")
    def list_apps(self, request):
        apps = [{"name": app["name"], "network": app["network"]} for app in self.apps]
        return 200, {"apps": apps if request.query["org_slug"] == "personal" else []}

    @route("POST /apps")
    def create_app(self, request):
        if any(app["name"] == request.body["name"] for app in self.apps):
            raise Refusal(422, "", "Name has already been taken")
        not_waited_for = [] if request.query.get("wait") == "true" else [404] * 100
        app = self._add_app(request.body["name"], request.body["network"])
        app["early_answers"] = not_waited_for + self.new_app_answers
        return 201, None

    @route(f"DELETE {APP}")
    def delete_app(self, request, app):
        self.apps.remove(self._app(app))
        return 202, None

    @route(f"GET {APP}/(machines|volumes)")
    def listing(self, request, app, kind):
        return 200, self._app(app)[kind]

    @route(f"POST {APP}/volumes")
    def create_volume(self, request, app):
        volume = {key: request.body[key] for key in ("name", "region", "size_gb")}
        self._app(app)["volumes"].append(volume := volume | {"id": f"vol_{next(self.ids)}", "state": "created"})
        return 200, volume

    @route(f"DELETE {APP}/volumes/(.+)")
    def delete_volume(self, request, app, volume_id):
        app = self._app(app)
        if any(mount["volume"] == volume_id for each in app["machines"] for mount in each["config"].get("mounts", [])):
            raise Refusal(412, "", "volume is currently attached to a machine")
        (volume := one_of(app["volumes"], volume_id))["state"] = "pending_destroy"
        return 200, volume

    @route(f"GET {APP}/ip_assignments")
    def list_addresses(self, request, app):
        return 200, {"ips": self._app(app)["ips"]}

    @route(f"POST {APP}/ip_assignments")
    def assign_address(self, request, app):
        address = {"shared_v4": "192.0.2.1", "v6": "2001:db8::1"}[request.body["type"]]
        self._app(app)["ips"].append(assigned := {"ip": address, "shared": request.body["type"] == "shared_v4"})
        return 200, assigned

    @route(f"GET {APP}/secrets")
    def list_secrets(self, request, app):
        return 200, {"secrets": [{"name": name} for name in self._app(app)["secrets"]]}

    @route(f"POST {APP}/secrets")
    def set_secrets(self, request, app):
        (app := self._app(app))["secrets"] |= request.body["values"]
        app["version"] += 1
        return 200, {"version": app["version"]}

    @route(f"DELETE {APP}/secrets/(.+)")
    def delete_secret(self, request, app, name):
        del (app := self._app(app))["secrets"][name]
        app["version"] += 1
        return 200, {"version": app["version"]}

    @route(f"POST {APP}/machines")
    def create_machine(self, request, app):
        machine = {"id": f"m{next(self.ids)}", "region": request.body["region"]}
        self._app(app)["machines"].append(self._launch(self._app(app), machine, request.body))
        return 200, machine

    @route(f"GET {MACHINE}")
    def machine(self, request, app, machine_id):
        return 200, self._machine(app, machine_id)

    @route(f"POST {MACHINE}")
    def update_machine(self, request, app, machine_id):
        if self.leases.get(machine_id) != request.headers["fly-machine-lease-nonce"]:
            raise Refusal(409, "", "the machine is leased")
        return 200, self._launch(self._app(app), self._machine(app, machine_id), request.body) | {"state": "replacing"}

    @route(f"DELETE {MACHINE}")
    def destroy_machine(self, request, app, machine_id):
        if request.query.get("force") != "true":
            raise Refusal(412, "", "the machine is running")
        self._machine(app, machine_id)["state"] = "destroying"
        return 200, None

    @route(f"DELETE {MACHINE}/metadata/(.+)")
    def delete_metadata(self, request, app, machine_id, key):
        self._machine(app, machine_id)["config"]["metadata"].pop(key, None)
        return 204, None

    @route(f"POST {MACHINE}/lease")
    def lease(self, request, app, machine_id):
        if machine_id in self.leases:
            raise Refusal(409, "", "the machine is leased")
        self.leases[machine_id] = nonce = str(next(self.ids))
        return 201, {"nonce": nonce} if int(nonce) % 3 else {"data": {"nonce": nonce}}  # Fly documents both

    @route(f"DELETE {MACHINE}/lease")
    def release(self, request, app, machine_id):
        if self.leases[machine_id] == request.headers["fly-machine-lease-nonce"]:
            del self.leases[machine_id]
        return 200, None

    @route(f"POST {MACHINE}/start")
    def start(self, request, app, machine_id):
        self._machine(app, machine_id)["state"] = "starting"
        return 200, None

    @route(f"POST {MACHINE}/restart")
    def restart(self, request, app, machine_id):
        self._boot(self._app(app), self._machine(app, machine_id))
        return 200, None

    @route(f"GET {MACHINE}/wait")
    def wait(self, request, app, machine_id):
        machine = self._machine(app, machine_id)
        if machine["state"] == "destroying":
            self._app(app)["machines"].remove(machine)
        elif machine["state"] == "stopped" or not self.healthy[machine_id]:
            raise Refusal(408, "", "deadline_exceeded")
        starts = machine["state"] == "starting"
        machine["state"] = request.query["state"]
        if starts:
            self._note(machine, "start", self.now)
        return 200, {"ok": True}

    @route(f"POST {MACHINE}/exec")
    def execute(self, request, app, machine_id):
        if self._machine(app, machine_id)["state"] != "started":
            raise Refusal(412, "", "machine not running")
        if not self.healthy[machine_id]:
            return 200, {"exit_code": 1}
        done = self.run(self._machine(app, machine_id), request.body["command"], request.body.get("stdin", ""))
        return 200, {"exit_code": done.returncode, "stdout": done.stdout, "stderr": done.stderr}
