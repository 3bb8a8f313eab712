"""A host's address and pinned key, and OpenSSH command lines that accept only that key."""

import base64
import hashlib
import re
import tempfile
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from homing_pigeon.errors import PigeonError, Unavailable, UsageError
from pigeon_deploy import programs

_DESTINATION = re.compile(
    r"(?:(?P<user>\w[\w.-]*)@)?(?:\[(?P<ipv6>[0-9a-fA-F:.]+)\]|(?P<host>\w[\w.-]*))(?::(?P<port>[0-9]{1,5}))?", re.ASCII
)


class Login(BaseModel):
    """How to log in to a host. What is left unset comes from ~/.ssh/config, as it does for `ssh`."""

    model_config = ConfigDict(frozen=True)

    host: str
    user: str | None = None
    port: int | None = None
    key: Path | None = None
    known_host: str | None = None  # the pin: one known_hosts line

    @classmethod
    def parse(cls, destination: str, key: Path | None = None) -> "Login":
        found = _DESTINATION.fullmatch(destination.strip())
        if not found or not 0 < int(found["port"] or 22) < 65536:
            raise UsageError(f"{destination!r} is not USER@HOST, USER@HOST:PORT or USER@[IPV6].")
        host, port = found["ipv6"] or found["host"], int(found["port"]) if found["port"] else None
        return cls(host=host, user=found["user"], port=port, key=key and key.resolve())

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return (f"{self.user}@" if self.user else "") + host + (f":{self.port}" if self.port else "")

    @property
    def fingerprint(self) -> str:
        assert self.known_host
        digest = hashlib.sha256(base64.b64decode(self.known_host.split()[2])).digest()
        return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")

    def write_pin(self, folder: Path) -> Path:
        assert self.known_host
        (folder / "known_hosts").write_text(self.known_host + "\n")
        return folder / "known_hosts"

    def arguments(self, known_hosts: Path, *options: str) -> list[str]:
        """The arguments of `ssh`, up to and including the host. `options` win over the defaults here."""
        settings = [
            *options,
            f'UserKnownHostsFile="{known_hosts}"',
            "GlobalKnownHostsFile=/dev/null",
            "StrictHostKeyChecking=yes",
            "UpdateHostKeys=no",
            "CheckHostIP=no",
            "ControlPath=none",
            "ForwardAgent=no",
            "ConnectTimeout=15",
            "ServerAliveInterval=10",
            *([f"User={self.user}"] if self.user else []),
            *([f"Port={self.port}"] if self.port else []),
            *([f'IdentityFile="{self.key}"', "IdentitiesOnly=yes"] if self.key else []),
        ]
        return [*(f"-o{setting}" for setting in settings), self.host]

    def pinned(self) -> "Login":
        """This login with the key that the host shows now. It offers the host no credentials."""
        options = ("StrictHostKeyChecking=accept-new", "HashKnownHosts=no", "PreferredAuthentications=none")
        with tempfile.NamedTemporaryFile("r") as seen:
            tried = programs.attempt("ssh", *self.arguments(Path(seen.name), *options), "true")
            if not (line := seen.readline().strip()):
                raise Unavailable(f"Cannot reach {self} over SSH: {tried.stderr.strip()}")
        return self.model_copy(update={"known_host": line})

    def check_pin(self, expected: str | None) -> str:
        """Compare a new pin with what the owner already knows, and say what it matched."""
        assert self.known_host
        if expected:
            if expected.strip().removeprefix("SHA256:") != self.fingerprint.removeprefix("SHA256:"):
                raise PigeonError(f"{self} shows the host key {self.fingerprint}, not {expected}. Nothing was sent.")
            return "as --host-key says"
        name, kind, key = self.known_host.split()[:3]
        listed = programs.attempt("ssh-keygen", "-F", name, "-f", Path.home() / ".ssh/known_hosts").stdout
        entries = [line.split() for line in listed.splitlines() if not line.startswith("#")]
        if any(entry[1:3] == [kind, key] for entry in entries):
            return "as in your known_hosts"
        if any(entry[0] != "@cert-authority" for entry in entries):
            raise PigeonError(
                f"{self} shows the host key {self.fingerprint}, which is not the one in your known_hosts. "
                "If it is the right key, pass it as --host-key."
            )
        return "seen for the first time: compare it with `ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub` there"


def public_key(private_key: Path) -> str:
    """The public half of `private_key`, which is made if it does not exist."""
    if not private_key.exists():
        programs.output("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "pigeon-deploy", "-f", private_key)
    return programs.output("ssh-keygen", "-y", "-f", private_key)
