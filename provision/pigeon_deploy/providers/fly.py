"""Fly.io, through the Machines API. An app takes no labels, so its private network's name is the label."""

import base64
import hashlib
import json
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from ipaddress import ip_address
from pathlib import Path

from homing_pigeon.errors import PigeonError, Unavailable
from pigeon_deploy import console, programs
from pigeon_deploy.images import Image
from pigeon_deploy.providers import fly_console, fly_stops
from pigeon_deploy.providers.fly_api import FlyApi, authorization
from pigeon_deploy.providers.rest import Json, Refused
from pigeon_deploy.providers.target import (
    GATEWAY_PORT,
    LABEL,
    STATE_FOLDER,
    RemoteCommand,
    Resource,
    Survey,
    Target,
    Unhealthy,
    ensure,
    token_from,
)
from pigeon_deploy.record import Config

VOLUME = "pigeon_state"
VOLUME_GB = 3  # room for the default max_state_bytes
GATEWAY_VOLUME_GB = 1
MEMORY_MB = 256


def machine_config(reference: str, volume_id: str, memory_mb: int = MEMORY_MB) -> Json:
    """The same machine as fly.toml describes. With no `services`, it has no public port."""
    return {
        "image": reference,
        "env": {"PIGEON_SEED": "environment", "PIGEON_WAIT_ON_BAD_CONFIG": "1"},
        "guest": {"cpu_kind": "shared", "cpus": 1, "memory_mb": memory_mb},
        "mounts": [{"volume": volume_id, "path": STATE_FOLDER}],
        "restart": {"policy": "always"},
        "stop_config": {"signal": "SIGTERM", "timeout": "30s"},
    }


def gateway_config(command: list[str]) -> Json:
    """What a gateway's machine has in place of a box's. Fly's proxy ends TLS, and no plain HTTP port is open."""
    port = {"port": 443, "handlers": ["tls", "http"], "http_options": {"idle_timeout": 600}}  # a tool call may be slow
    service = {"protocol": "tcp", "internal_port": GATEWAY_PORT, "autostop": "off", "ports": [port]}
    return {"env": {}, "init": {"cmd": command}, "services": [service]}


def as_environment(config: Config) -> dict[str, str]:
    return {
        f"PIGEON_{key.upper()}": value if isinstance(value, str) else json.dumps(value)
        for key, value in config.items()
        if value not in (None, "")
    }


class Fly(Target):
    title = "Fly"
    needs_archive = False

    @cached_property
    def _authorization(self) -> str:
        return authorization(token_from(self.title, "FLY_API_TOKEN", "FLY_ACCESS_TOKEN"))

    @cached_property
    def _api(self) -> FlyApi:
        return FlyApi(self._authorization)

    @property
    def _network(self) -> str:
        return f"{LABEL}-{self.record.name}"

    def _find_app(self) -> str | None:
        apps = self._api.get("/apps", org_slug=self.record.fly_org).get("apps") or []
        return next((app["name"] for app in apps if app.get("network") == self._network), None)

    @cached_property
    def _app(self) -> str:
        if app := self._find_app():
            return app
        raise Unavailable(f"Fly has no app for {self.record.name}. Run `{self.record.deploy_line}` again.")

    def _living(self, kind: str) -> list[Json]:
        listed = self._api.get(f"/apps/{self._app}/{kind}") or []
        return [each for each in listed if "destroy" not in each.get("state", "")]

    def _is_ours(self, item: Json) -> bool:
        return item.get("name") == VOLUME or _metadata(item).get(LABEL) == self.record.name

    def _find(self, kind: str) -> Json | None:
        return next(filter(self._is_ours, self._living(kind)), None)

    @property
    def _volume_gb(self) -> int:
        return GATEWAY_VOLUME_GB if self.record.gateway else VOLUME_GB

    def public_url(self) -> str:
        return f"https://{self._app}.fly.dev"

    def _path(self, machine: Json) -> str:
        return f"/apps/{self._app}/machines/{machine['id']}"

    def survey(self) -> Survey:
        app = self._find_app()
        self._api.app_is_new = not (app and self.record.image)  # a run that resumes may have just made it
        volume, machine = (self._find("volumes"), self._find("machines")) if app else (None, None)
        if volume:
            self.choices.refuse_move(region=volume["region"])
        if machine:
            if reason := fly_stops.stop_reason(machine, self.record.name):
                console.say(reason)
            resized = self.choices.memory_mb not in (None, _memory_mb(machine))
            plan = [f"{self.choices.memory_mb} MB of memory"] if resized else []
            return Survey("amd64", _metadata(machine).get("pigeon-version"), plan)
        self._region = volume["region"] if volume else self._choose_region()
        console.say(fly_stops.TRIAL_WARNING)
        plan = [] if app else [f"an app on a network of its own, in the organisation {self.record.fly_org}"]
        plan += [] if volume else [f"a {self._volume_gb} GB volume in {self._region}"]
        memory = self.choices.memory_mb or MEMORY_MB
        ports = "HTTPS, OPEN TO ALL, at a fly.dev name" if self.record.gateway else "no public port"
        plan += [f"a shared-cpu-1x machine with {memory} MB and {ports} (prices: https://fly.io/pricing)"]
        return Survey("amd64", plan=plan)

    def _choose_region(self) -> str:
        # The API's description has these keys in lower case, and Fly's guide has them capitalised.
        reply = {key.lower(): value for key, value in self._api.get("/platform/regions").items()}
        codes = sorted(region["code"] for region in reply["regions"] if not region.get("deprecated"))
        if (region := self.choices.region or reply.get("nearest")) not in codes:
            raise PigeonError(f"Choose a --region that Fly has: {', '.join(codes)}.")
        return str(region)

    def prepare(self) -> None:
        def create_app() -> str:
            name = f"{self._network}-{secrets.token_hex(3)}"  # names are shared by all of Fly's customers
            app = {"name": name, "org_slug": self.record.fly_org, "network": self._network}
            self._api.send("POST", "/apps", params={"wait": "true"}, json=app)
            return name

        def create_volume() -> Json:
            guest = machine_config("", "", self.choices.memory_mb or MEMORY_MB)["guest"]  # for a host with room
            volume = {"name": VOLUME, "region": self._region, "size_gb": self._volume_gb, "compute": guest}
            return self._api.launch(f"/apps/{self._app}/volumes", volume)

        self._app = ensure("the app", self._find_app, create_app)
        ensure("the volume", partial(self._find, "volumes"), create_volume)
        if self.record.gateway:
            for version, kind in ((4, "shared_v4"), (6, "v6")):  # neither kind is billed
                assign = partial(self._api.post, f"/apps/{self._app}/ip_assignments", {"type": kind})
                ensure(f"its IPv{version} address", partial(self._find_address, version), assign)

    def _find_address(self, version: int) -> Json | None:
        assigned = self._api.get(f"/apps/{self._app}/ip_assignments").get("ips") or []
        return next((each for each in assigned if ip_address(each["ip"]).version == version), None)

    def run(self, image: Image, config: Config) -> Image:
        volume, machine = self._find("volumes"), self._find("machines")
        if not volume:
            raise Unavailable(f"The volume is gone. Run `{self.record.deploy_line}` again.")
        reference = image.reference or self._push(image, machine)
        memory = self.choices.memory_mb or _memory_mb(machine)
        wanted, environment = machine_config(reference, volume["id"], memory), as_environment(config)
        if self.record.gateway:
            wanted |= gateway_config(self.gateway_command("0.0.0.0"))
        stamp = hashlib.sha256(json.dumps([wanted, environment], sort_keys=True).encode()).hexdigest()[:16]
        labels = {LABEL: self.record.name, "pigeon-version": image.version, "pigeon-image": image.id}
        wanted["metadata"] = labels | {"pigeon-stamp": stamp}
        if not (machine and _runs(machine, wanted)):
            machine = self._launch(machine, wanted, environment, volume["region"])
        if (running := self._started(machine).get("image_ref", {}).get("digest")) != reference.partition("@")[2]:
            raise Unhealthy(f"Fly runs the image {running}, not {reference}.")
        self.await_health()
        return image.model_copy(update={"reference": reference})

    def _push(self, image: Image, machine: Json | None) -> str:
        if machine and _metadata(machine).get("pigeon-image") == image.id:
            return str(machine["config"]["image"])
        registry = os.environ.get("FLY_REGISTRY_HOST", "registry.fly.io")
        console.step(f"Pushing the image to {registry}")
        login = base64.b64encode(f"x:{self._authorization.partition(' ')[2]}".encode()).decode()
        with tempfile.TemporaryDirectory() as scratch:
            auth, digest = Path(scratch, "auth.json"), Path(scratch, "digest")
            auth.write_text(json.dumps({"auths": {registry: {"auth": login}}}))
            destination = f"{registry}/{self._app}:{image.id[:12]}"
            programs.output("podman", "push", "--authfile", auth, "--digestfile", digest, image.id, destination)
            return f"{registry}/{self._app}@{digest.read_text().strip()}"

    def _launch(self, machine: Json | None, wanted: Json, environment: dict[str, str], region: str) -> Json:
        if machine:  # if we are stopped between the secrets and the update, the next run must not think it done
            self._api.delete(f"{self._path(machine)}/metadata/pigeon-stamp")
        body = {"config": wanted, "min_secrets_version": self._set_secrets(environment)}
        if not machine:
            create = partial(self._api.launch, f"/apps/{self._app}/machines", body | {"region": region})
            return ensure("the machine", partial(self._find, "machines"), create)
        console.step("Updating the machine")
        with self._lease(machine) as headers:
            return self._api.launch(self._path(machine), body, headers)

    def _set_secrets(self, environment: dict[str, str]) -> int:
        path = f"/apps/{self._app}/secrets"
        for secret in self._api.get(path).get("secrets") or []:
            if secret["name"].startswith("PIGEON_") and secret["name"] not in environment:
                self._api.delete(f"{path}/{secret['name']}")
        return int(self._api.post(path, {"values": environment})["version"])

    @contextmanager
    def _lease(self, machine: Json) -> Iterator[dict[str, str]]:
        path = f"{self._path(machine)}/lease"
        lease = self._api.post(path, {"ttl": 300})
        headers = {"fly-machine-lease-nonce": lease.get("data", lease)["nonce"]}
        try:
            yield headers
        finally:
            with suppress(PigeonError):  # it expires by itself
                self._api.delete(path, headers=headers)

    def _started(self, machine: Json) -> Json:
        """Start the machine if it is stopped, wait for it, and return it as it then is."""
        path = self._path(machine)
        for _ in range(2):  # a machine that was stopped may come out of an update still stopped
            with suppress(Refused):  # if the wait times out, the health check says why
                if machine["state"] == "stopped":
                    self._api.post(f"{path}/start", None)
                self._api.get(f"{path}/wait", state="started", instance_id=machine["instance_id"])
            if (machine := self._api.get(path))["state"] != "stopped":
                break
        return machine

    def _machine(self) -> Json:
        if machine := self._find("machines"):
            return machine
        raise Unavailable(f"Fly has no machine for {self.record.name}. Run `{self.record.deploy_line}` again.")

    def stop_reason(self) -> str | None:
        return fly_stops.stop_reason(self._machine(), self.record.name)

    def _running_machine(self) -> Json:
        if reason := fly_stops.stop_reason(machine := self._machine(), self.record.name):
            raise Unavailable(reason)
        return machine

    def restart_container(self) -> None:
        path = self._path(machine := self._machine())
        if machine["state"] == "stopped":
            self._started(machine)
        else:
            self._api.send("POST", f"{path}/restart", params={"signal": "SIGTERM", "timeout": "30s"})

    def capture(self, words: list[str], stdin: str = "") -> tuple[bool, str]:
        request = {"command": words, "timeout": 30} | ({"stdin": stdin} if stdin else {})
        try:
            done = self._api.post(f"{self._path(self._running_machine())}/exec", request)
        except (Refused, Unavailable) as error:
            return False, str(error)
        output = ((done.get("stdout") or "") + (done.get("stderr") or "")).strip()
        return bool(output) and not fly_console.exit_code(done), output

    def attach(self, command: RemoteCommand) -> int:
        machine = self._running_machine()
        post_exec = partial(self._api.post, f"{self._path(machine)}/exec")
        return fly_console.FlyConsole(self._app, machine["id"], self._authorization, post_exec).attach(command)

    def resources(self) -> list[Resource]:
        if not (app := self._find_app()):
            return []
        machines, volumes = self._living("machines"), self._living("volumes")
        ours = [
            Resource(f"{kind} {each['id']}", True, partial(delete, each))
            for kind, held, delete in (("machine", machines, self._destroy), ("volume", volumes, self._delete_volume))
            for each in filter(self._is_ours, held)
        ]
        if len(ours) < len(machines + volumes):
            console.say(f"The app {app} also holds machines or volumes that are not ours, so it will be left.")
            return ours
        return [*ours, Resource(f"app {app}", False, partial(self._api.delete, f"/apps/{app}"))]

    def _destroy(self, machine: Json) -> None:
        self._api.delete(self._path(machine), params={"force": "true"})
        with suppress(Refused):  # its volume can be deleted only afterwards
            self._api.get(f"{self._path(machine)}/wait", state="destroyed")

    def _delete_volume(self, volume: Json) -> None:
        self._api.delete(f"/apps/{self._app}/volumes/{volume['id']}")

    def logs_command(self, scratch: Path, lines: int, *, follow: bool) -> list[str]:
        return [programs.locate("fly"), "logs", "--app", self._app, *([] if follow else ["--no-tail"])]

    def relay_command(self, scratch: Path, port: int) -> list[str]:
        return fly_console.relay_command(self._app, port)


def _config(machine: Json) -> Json:
    return dict(machine.get("config") or machine.get("incomplete_config") or {})  # the second, if its host is down


def _metadata(machine: Json) -> Json:
    return dict(_config(machine).get("metadata") or {})


def _memory_mb(machine: Json | None) -> int:
    return int(_config(machine or {}).get("guest", {}).get("memory_mb", MEMORY_MB))


def _runs(machine: Json, wanted: Json) -> bool:
    same = _config(machine).get("image") == wanted["image"] and wanted["metadata"].items() <= _metadata(machine).items()
    return bool(same and machine["state"] != "failed")
