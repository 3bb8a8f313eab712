"""Where an extension's channel is."""

import difflib
from pathlib import Path

from homing_pigeon.config.settings import Settings
from homing_pigeon.errors import ConfigError
from homing_pigeon.extensions.manifest import MANIFEST
from homing_pigeon.transports.registry import _PACKAGES

REQUEST_SUFFIX, REPLY_SUFFIX = ".job.txt", ".result.txt"


def channel_folder(name: str, settings: Settings) -> Path:
    return settings.base_dir / "channels" / name


def no_such_transport(name: str, settings: Settings) -> ConfigError:
    known = [*_PACKAGES, *(path.parent.name for path in settings.extensions_folder.glob(f"*/{MANIFEST}"))]
    nearest = "".join(f" Did you mean `{near}`?" for near in difflib.get_close_matches(name.lower(), known, 1, 0.5))
    return ConfigError(
        f"There is no transport named `{name}`.{nearest} Choose from {', '.join(_PACKAGES)},"
        f" or an extension in {settings.extensions_folder}."
    )
