"""Deploying, changing and destroying, the same way on every target."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from homing_pigeon.config.secrets import new_secret
from homing_pigeon.config.seed import REVISION
from homing_pigeon.errors import PigeonError, UsageError
from pigeon_deploy import console, images, releases
from pigeon_deploy.images import Image
from pigeon_deploy.providers.target import HealthReport, Target, Unhealthy, poll
from pigeon_deploy.record import Config, DeploymentRecord
from pigeon_deploy.roles import Role


@dataclass(frozen=True)
class DeployRequest:
    """Which image the owner wants, and how much to ask before acting."""

    version: str | None = None  # None is the latest
    build: bool = False
    offline: bool = False
    allow_downgrade: bool = False
    yes: bool = False
    dry_run: bool = False


def deploy(role: Role, config: Config, request: DeployRequest) -> None:
    """Verify, show the plan, ask, create what is missing, and finish only once it is proved to work."""
    target, record = role.target, role.record
    release = _verified_release(record, request)  # before any machine is contacted
    version = release.manifest.version if release else images.checkout_version()
    if not release:
        images.require_podman()
    survey = target.survey()
    if not request.allow_downgrade:
        images.refuse_downgrade(version, survey.running)
    image = release.image(survey.architecture, with_archive=target.needs_archive) if release else None

    changes = [*survey.plan, *_changes(record, image, version, config, survey.running), *role.plan(config)]
    console.say(f"\n{record.name} on {target.title} " + ("will get:" if changes else "is already as it should be."))
    for change in changes:
        console.say(f"  - {change}")
    if request.dry_run:
        console.say("This was a dry run: nothing was changed.")
        return
    if changes and not request.yes:
        console.confirm("Go ahead?")

    config = role.begin(config, running=bool(survey.running))
    with tempfile.TemporaryDirectory() as scratch:
        image = image or images.build(survey.architecture, save_in=Path(scratch) if target.needs_archive else None)
        record.save()
        if not record.image:  # so that a run that resumes asks nothing again, and keeps the secret
            record.write_config(config)
        with _reporting_bills(target):
            target.prepare()
            _switch(role, image, config)


def _verified_release(record: DeploymentRecord, request: DeployRequest) -> releases.Release | None:
    if request.build:
        if request.version:
            raise UsageError("--build takes its version from the checkout. Leave out --version.")
        return None
    if not record.source:
        console.say("No release is configured: --releases OWNER/NAME names the GitHub repository that publishes them.")
        otherwise = "Pass --releases, or --build for an UNSIGNED image from this checkout."
        if request.yes:  # --yes accepts the plan, but never an unsigned image
            raise UsageError(f"Nothing was changed. {otherwise}")
        console.confirm("Build an UNSIGNED image from this checkout instead?", otherwise=otherwise)
        return None
    release = releases.fetch(record.source, request.version, offline=request.offline)
    version, root = release.manifest.version, record.source.trusted_root
    console.step(f"Release {version} is signed by {record.source.identity(version)}")
    if root:
        console.say(f"    That is by the private trust root {root}, not by the public Sigstore.")
    return release


def _changes(
    record: DeploymentRecord, image: Image | None, version: str, config: Config, running: str | None
) -> Iterator[str]:
    instead = f", in place of {running}" if running else ""
    if not image:
        yield f"version {version} as an UNSIGNED image built from this checkout{instead}"
    elif not record.image or record.image.id != image.id or running != version:
        yield f"version {image}{instead}"
    if record.image and (changed := _differing_keys(record.read_config(), config)):
        yield f"new values for {', '.join(changed)}"


def _differing_keys(old: Config, new: Config) -> list[str]:
    return sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key))


def rotate_secret(role: Role) -> None:
    image, config = working(role.record)
    _switch(role, image, role.begin(config | {"shared_secret": new_secret()}, running=True))


def working(record: DeploymentRecord) -> tuple[Image, Config]:
    """The image and the settings that last answered a job."""
    if not record.image:
        raise UsageError(f"{record.name} was never finished. Run `{record.deploy_line}` again to resume.")
    if not (config := record.read_config()):
        raise UsageError(f"{record.config_file} is missing. Restore it, or run `{record.deploy_line}` again.")
    return record.image, config


def _switch(role: Role, image: Image, config: Config) -> None:
    """Run the image and prove that it works. The record changes only then, so a rollback can use it."""
    target, record = role.target, role.record
    revision = record.revision + (config != record.read_config())
    try:
        deployed = target.run(image, config | {REVISION: revision})
        _prove(role, config)
    except PigeonError as failure:
        if not record.image or (record.image.id, working(record)[1]) == (image.id, config):
            raise
        console.say(str(failure), err=True)
        raise _roll_back(target) from failure
    except KeyboardInterrupt:
        console.say("\nStopped halfway. Run the same command again to finish.", err=True)
        raise
    record.write_config(config)
    was_upgrade = record.image and record.image.id != deployed.id
    record.image, record.revision = deployed, revision
    record.save()
    console.say(f"\n{record.name} runs {deployed}.")
    if was_upgrade:
        target.finish_upgrade()


def _prove(role: Role, config: Config) -> None:
    """Have the role prove that it works. If the machine was stopped meanwhile, the error says so."""
    try:
        role.prove(config)
    except PigeonError as failure:
        reason = None
        with suppress(PigeonError):  # the provider may be out of reach too
            reason = role.target.stop_reason()
        if reason:
            raise Unhealthy(f"{failure} {reason}") from failure
        raise


def _roll_back(target: Target) -> PigeonError:
    """Restore the last working image and settings."""
    image, config = working(target.record)
    console.step(f"Rolling back to {image}")
    try:
        target.roll_back(image, config | {REVISION: target.record.revision})
    except PigeonError as failure:
        return PigeonError(f"The change failed, and so did the rollback. The state is kept. {failure}")
    return PigeonError(f"The change failed and was rolled back: {image.version} is running and healthy.")


@contextmanager
def _reporting_bills(target: Target) -> Iterator[None]:
    """If the block fails or is interrupted, list the cloud resources that still cost money."""
    try:
        yield
    except BaseException:
        if target.is_rented:
            _report_bills(target)
        raise


def _report_bills(target: Target) -> None:
    record = target.record
    remedy = f"Run the same command to resume, or `pigeon-deploy destroy --name {record.name}` to remove it all."
    console.say(f"\nStopped. Looking for what bills at {target.title}. {remedy}", err=True)
    try:
        billing = [each.description for each in target.resources() if each.bills]
    except PigeonError:
        console.say(f"{target.title} cannot be asked now, so something MAY BE BILLING.", err=True)
    else:
        console.say(f"STILL BILLING: {', '.join(billing)}." if billing else "Nothing is billing.", err=True)


def describe(target: Target) -> dict[str, object]:
    record, resources = target.record, target.resources()
    try:
        health = target.health()
    except PigeonError as error:  # what bills is still worth showing
        health = HealthReport(False, str(error))
    return {
        "name": record.name,
        "target": record.kind,
        "login": record.login and str(record.login),
        "version": record.image and record.image.version,
        "signed": record.image and record.image.signed,
        "healthy": health.ok,
        **({"gateway": _mcp_address(target)} if record.gateway else {"paused": health.paused}),
        "health": health.report,
        "resources": [each.description for each in resources],
        "billing": [each.description for each in resources if each.bills],
        "config": str(record.config_file),
    }


def _mcp_address(target: Target) -> str | None:
    try:
        return f"{target.public_url()}/mcp"
    except PigeonError:  # the cloud has no app for it
        return None


def destroy(role: Role, *, yes: bool, dry_run: bool) -> None:
    target, record = role.target, role.record
    resources = target.resources()
    if not resources:
        console.say(f"Nothing on {target.title} is labelled {record.name}.")
    else:
        console.say(f"This deletes, with every job's record and output, from {target.title}:")
    for description in (*(resource.description for resource in resources), *role.removal_plan()):
        console.say(f"  - {description}")
    if dry_run:
        console.say("This was a dry run: nothing was changed.")
        return
    if not yes and (resources or record.folder.exists()):
        # With the token of the wrong account, finding nothing does not mean that there is nothing.
        console.confirm("Delete them?" if resources else "Forget its record, secret and key on this computer?")
    with _reporting_bills(target):
        role.release()
        for resource in resources:
            console.step(f"Deleting {resource.description}")
            resource.delete()
        if resources and not poll(lambda: not target.resources(), tries=30):
            raise PigeonError(f"{target.title} has not finished deleting. Run this again to be sure.")
    record.forget()
    console.say(f"{record.name} is gone.")
