"""The record of a deployment on this computer, in one private folder for each."""

import fcntl
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import platformdirs
from pydantic import BaseModel, ValidationError

from homing_pigeon.config.file import DEPLOYMENT_MARK, read_config, write_config
from homing_pigeon.errors import ConfigError, Unavailable, UsageError
from pigeon_deploy.images import Image
from pigeon_deploy.releases import ReleaseSource
from pigeon_deploy.ssh import Login

Kind = Literal["fly", "hetzner", "digitalocean", "ssh"]
Config = dict[str, Any]
DEFAULT_NAME = "pigeon"
DEFAULT_GATEWAY_NAME = "gateway"


def home() -> Path:
    return platformdirs.user_state_path("pigeon-deploy")


def chosen_name(name: str | None, *, gateway: bool | None = None) -> str:
    """`name`, or else that of the only deployment. With `gateway`, a deployment of that sort is preferred."""
    known = _known_names()
    if name is None and gateway is not None and len(known) > 1:
        known = [each for each in known if bool(_gateway_record(each)) == gateway] or known
    if name is None and len(known) > 1:
        raise UsageError(f"Say which deployment with --name: {', '.join(known)}.")
    return checked_name(next(iter(known), DEFAULT_NAME) if name is None else name)


def gateways_of(box: str) -> list[str]:
    """The names of the gateways that were linked to a deployed box."""
    return [name for name in _known_names() if (gateway := _gateway_record(name)) and gateway.box == box]


def _known_names() -> list[str]:
    return sorted(path.parent.name for path in home().glob("*/record.json"))


def _gateway_record(name: str) -> "GatewayRecord | None":
    try:
        record = DeploymentRecord.load(name)
    except ConfigError:  # a damaged record is reported when it is chosen, and must not block the others
        return None
    return record.gateway if record else None


def checked_name(name: str) -> str:
    """Return the name in lower case, or raise. It goes into labels, host names and a path, and must suit all."""
    if not re.fullmatch(r"[a-z]([a-z0-9-]{0,28}[a-z0-9])?", name := name.strip().lower()):
        raise UsageError(f"A name is up to 30 letters, digits and hyphens, starting with a letter; not {name!r}.")
    return name


class GatewayRecord(BaseModel):
    """What a gateway's record has besides a box's."""

    domain: str | None = None  # on a host; Fly gives each app a name
    box: str | None = None  # the deployed box that it was linked to
    redirects: list[str] = []


class DeploymentRecord(BaseModel):
    """Where a deployment is and what it runs, as stored in record.json. Its secrets are in other files."""

    format: Literal[1, "gateway-1"] = 1  # a gateway has its own, or an older pigeon-deploy would take it for a box
    name: str
    kind: Kind
    source: ReleaseSource | None = None
    image: Image | None = None  # the last one that answered a job, and so the one to roll back to
    login: Login | None = None
    harden: bool = False
    fly_org: str = "personal"
    gateway: GatewayRecord | None = None
    revision: int = 0  # of the settings that last answered a job
    default_workers: int | None = None  # unset in older records, whose boxes keep the runner's own default

    @classmethod
    def load(cls, name: str) -> "DeploymentRecord | None":
        path = home() / checked_name(name) / "record.json"
        if not path.exists():
            return None
        try:
            return cls.model_validate_json(path.read_text("utf-8-sig"))
        except (ValidationError, UnicodeError) as error:
            raise ConfigError(
                f"{path} is damaged, or was written by a newer pigeon-deploy. "
                "Upgrade, or move it away: `pigeon-deploy destroy --from TARGET` works without it."
            ) from error

    def continued_as(self, kind: Kind, login: Login | None, fly_org: str | None) -> "DeploymentRecord":
        """This record with the login updated. Raises for another place, where the old resources would be lost."""
        old = self.login
        moved = login and old and (login.host, login.port or 22) != (old.host, old.port or 22)
        if kind != self.kind or moved or fly_org not in (None, self.fly_org):
            place = {"ssh": old, "fly": f"fly, in {self.fly_org}"}.get(self.kind, self.kind)
            raise UsageError(f"{self.name} is already on {place}. Choose another --name, or destroy that one first.")
        if login and old:
            self.login = old.model_copy(update=login.model_dump(exclude_none=True))
        return self

    @property
    def signed_version(self) -> str | None:
        """The release that is running, which a repeated deploy keeps."""
        return self.image.version if self.image and self.image.signed else None

    @property
    def folder(self) -> Path:
        return home() / self.name

    @property
    def config_file(self) -> Path:
        """The settings of the last deploy, with the box's secret. A sender can use the same file."""
        return self.folder / "config.json"

    def read_config(self) -> Config:
        """The settings of the last deploy, or none before the first."""
        stored = read_config(self.config_file) if self.config_file.exists() else {}
        return {key: value for key, value in stored.items() if key != DEPLOYMENT_MARK}

    def write_config(self, config: Config) -> None:
        """Store the settings, marked so that no command takes them for those of a box on this computer."""
        write_config(self.config_file, {DEPLOYMENT_MARK: self.name} | config)

    @property
    def deploy_line(self) -> str:
        """The command that makes or resumes this deployment."""
        role = ["gateway"] if self.gateway else []
        place = [str(self.login)] if self.kind == "ssh" and self.login else []
        return shlex.join(["pigeon-deploy", *role, self.kind, *place, "--name", self.name])

    @property
    def exec_line(self) -> str:
        """The start of the command line that runs `pigeon` there."""
        return f"pigeon-deploy exec --name {self.name} --"

    @property
    def token_file(self) -> Path:
        """A gateway's queue token, for the owner to give to their box."""
        return self.folder / "queue-token"

    @property
    def key_file(self) -> Path:
        return self.folder / "ssh_key"

    def save(self) -> None:
        write_config(self.folder / "record.json", self.model_dump(mode="json"))

    def forget(self) -> None:
        if self.folder.exists():
            shutil.rmtree(self.folder)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the deployment's lock, because two runs at once could each create a machine."""
        home().mkdir(mode=0o700, parents=True, exist_ok=True)
        with (home() / f".{self.name}.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Unavailable(f"Another pigeon-deploy is working on {self.name}. Let it finish.") from None
            yield
