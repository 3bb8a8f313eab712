"""The flags that several commands share, in groups."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from homing_pigeon.errors import UsageError
from pigeon_deploy.lifecycle import DeployRequest
from pigeon_deploy.record import DEFAULT_NAME, DeploymentRecord
from pigeon_deploy.releases import ReleaseSource


def _lower_case(text: str | None) -> str | None:
    return text and text.strip().lower()


Name = Annotated[str | None, Option(help="Which deployment. Needed only if you have several.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask.")]
DryRun = Annotated[bool, Option("--dry-run", help="Show what would be done, and stop.")]
Offline = Annotated[bool, Option("--offline", help="Use the stored Sigstore trust root, without refreshing it.")]
TrustedRoot = Annotated[Path | None, Option(help="A private Sigstore's trusted_root.json.")]
Region = Annotated[str | None, Option(callback=_lower_case, help="Default: the cheapest, or on Fly the nearest.")]
HostKey = Annotated[str | None, Option(help="The SHA256:... fingerprint that the host must show.")]
SshKey = Annotated[Path | None, Option(exists=True, dir_okay=False, help="Default: as `ssh` would choose.")]
Memory = Annotated[int | None, Option(min=256, help="In MB. Default: 256.")]
Org = Annotated[str | None, Option(help="The Fly organisation. Default: personal.")]


@dataclass(frozen=True)
class ImageFlags:
    releases: Annotated[
        str | None, Option(envvar="PIGEON_RELEASES", help="The GitHub repository, OWNER/NAME, whose releases to trust.")
    ] = None
    version: Annotated[str | None, Option(help="The release to run.")] = None
    build: Annotated[bool, Option("--build", help="Run an UNSIGNED image built from this checkout.")] = False
    mirror: Annotated[str | None, Option(help="A folder or URL with one release's files; verified all the same.")] = (
        None
    )
    trusted_root: TrustedRoot = None
    offline: Offline = False
    allow_downgrade: Annotated[bool, Option("--allow-downgrade", help="Allow an older version.")] = False
    yes: Yes = False
    dry_run: DryRun = False

    def request(self, record: DeploymentRecord, default_version: str | None) -> DeployRequest:
        """Build the request, and note in `record` where releases come from. --releases resets the mirror and root."""
        if self.releases:
            record.source = ReleaseSource.parse(self.releases, self.mirror, self.trusted_root)
        elif old := record.source:
            record.source = ReleaseSource.parse(
                old.repository, self.mirror or old.mirror, self.trusted_root or old.trusted_root
            )
        elif self.mirror or self.trusted_root or self.version:
            raise UsageError("Say whose signature the release must carry, with --releases OWNER/NAME.")
        version = self.version or (None if self.build else default_version)
        return DeployRequest(version, self.build, self.offline, self.allow_downgrade, self.yes, self.dry_run)


@dataclass(frozen=True)
class MailFlags:
    mailbox_user: Annotated[str | None, Option("--mailbox", help="Its password: PIGEON_MAILBOX_PASSWORD.")] = None
    imap_host: Annotated[str | None, Option(help="Default: the provider's, if the address tells which.")] = None
    imap_port: Annotated[int | None, Option(help="Default: 993.")] = None
    smtp_host: Annotated[str | None, Option(help="Default: the provider's, if the address tells which.")] = None
    smtp_port: Annotated[int | None, Option(help="Default: 587.")] = None
    mail_send: Annotated[str | None, Option(help="How replies leave: smtp, append, gmail or graph.")] = None


@dataclass(frozen=True)
class BoxFlags:
    name: Annotated[str, Option(help="Tells several deployments apart.")] = DEFAULT_NAME
    config: Annotated[Path | None, Option(help="The box's settings. It gets a secret of its own.")] = None


@dataclass(frozen=True)
class ServerFlags:
    region: Region = None
    size: Annotated[str | None, Option(callback=_lower_case, help="Default: the cheapest in stock.")] = None
    host_key: HostKey = None


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command take groups of flags as dataclasses. typer sees each of their fields as one flag."""
    own = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {each.name: each.annotation for each in own if is_dataclass(each.annotation)}
    flat = [each for each in own if each.name not in groups]
    flat += [each for group in groups.values() for each in inspect.signature(group).parameters.values()]

    @wraps(command)
    def regroup(**values: Any) -> None:
        built = {name: group(**{f.name: values.pop(f.name) for f in fields(group)}) for name, group in groups.items()}
        command(**values, **built)

    regroup.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in flat])  # type: ignore[attr-defined]
    regroup.__annotations__ = {each.name: each.annotation for each in flat}
    return regroup
