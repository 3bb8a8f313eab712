"""For many hosts: `pyinfra inventory.py pigeon_deploy.recipes.fleet.install --sudo`.

Each host's data gives `pigeon_config` and `pigeon_releases`; docs/deploy.md lists the rest.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from pyinfra.api.exceptions import DeployError
from pyinfra.context import host

from homing_pigeon.errors import PigeonError, UsageError
from homing_pigeon.system.home import expand_home
from pigeon_deploy import box_config, images, releases
from pigeon_deploy.certificates import trust_ssl_cert_file
from pigeon_deploy.recipes import hardening, layout, service
from pigeon_deploy.record import DEFAULT_NAME, checked_name

_fetch_once = cache(releases.fetch)


@contextmanager
def _as_deploy_error() -> Iterator[None]:
    """Turn our errors into pyinfra's, which it prints without a traceback."""
    try:
        yield
    except PigeonError as error:
        raise DeployError(str(error)) from error


def install() -> None:
    """Verify the release, and run it. A host on which it is not healthy goes back to what it ran before."""
    with _as_deploy_error():
        data = host.data
        if missing := [key for key in ("pigeon_config", "pigeon_releases") if not data.get(key)]:
            raise UsageError(f"The inventory gives {host.name} no {' and no '.join(missing)}.")
        config = box_config.fit(box_config.read(expand_home(data.pigeon_config)))
        root = data.get("pigeon_trusted_root")
        source = releases.ReleaseSource.parse(data.pigeon_releases, data.get("pigeon_mirror"), root and Path(root))
        trust_ssl_cert_file()
        release = _fetch_once(source, data.get("pigeon_version"), offline=data.get("pigeon_offline") is True)
        name = checked_name(data.get("pigeon_name", DEFAULT_NAME))
        machine = layout.inspect(host, name)
        if data.get("pigeon_allow_downgrade") is not True:
            images.refuse_downgrade(release.manifest.version, machine.version)
        service.install(name, release.image(machine.architecture, with_archive=True), config)
        service.delete_ledger_copies()


def harden() -> None:
    with _as_deploy_error():
        hardening.harden()


def remove() -> None:
    hardening.undo()
    service.remove()
