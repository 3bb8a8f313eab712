"""Install an extension, and give a sense a key of its own."""

import json
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from homing_pigeon.config.file import editing_config
from homing_pigeon.config.loading import Loaded
from homing_pigeon.config.secrets import new_secret
from homing_pigeon.errors import PigeonError, UsageError
from homing_pigeon.extensions.loading import Extension, files_behind, find_folder, open_extension
from homing_pigeon.extensions.manifest import MANIFEST, ExtensionRefused
from homing_pigeon.protocol.framing import is_id
from homing_pigeon.senses import resources
from homing_pigeon.system.home import expand_home

EXAMPLES = Path(__file__).with_name("examples")

_STARTER = '''"""Files one alert when it starts. Put your own watch in its place."""

import threading

from homing_pigeon.senses.kit import Sense

sense = Sense.from_environment()
sense.alert("started", "info", sense.tunables["greeting"])
threading.Event().wait()  # a sense that exits is started again
'''


def create_sense(name: str, loaded: Loaded) -> Extension:
    _check_name(name, loaded)
    manifest = {
        "name": name,
        "version": "0.1.0",
        "api_version": 1,
        "kind": "sense",
        "description": "Say here what this sense watches.",
        "capabilities": [],
        "entry": ["{python}", "sense.py"],
        "tunables": {"greeting": {"default": f"{name} is watching", "description": "The first alert's title."}},
        "signals": [{"name": "started", "description": "The sense has started"}],
    }
    with tempfile.TemporaryDirectory() as draft:
        Path(draft, MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
        Path(draft, "sense.py").write_text(_STARTER)
        return add_extension(draft, loaded)


def add_extension(origin: str, loaded: Loaded) -> Extension:
    """Copy in a shipped example or a folder that passes review. A sense is enabled, with a new key if it has none."""
    examples = {path.name: path for path in EXAMPLES.iterdir()}
    source = examples.get(origin) or expand_home(origin).resolve()
    if not (source / MANIFEST).exists():
        raise UsageError(f"{origin} is not a folder with an {MANIFEST}, nor an example: {', '.join(examples)}.")
    extension = open_extension(source, loaded.settings, files_behind(loaded))
    if extension.strictness == "enforce" and (findings := extension.findings()):
        raise ExtensionRefused("\n  - ".join([f"{extension.name} fails review, so it is not added:", *findings]))
    _check_name(extension.name, loaded)
    target = loaded.settings.extensions_folder / extension.name
    loaded.settings.base_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    shutil.copytree(source, target, symlinks=True, ignore=shutil.ignore_patterns(".git", "__pycache__"))
    try:
        if extension.manifest.kind == "sense":
            _enable(extension.name, loaded)
    except PigeonError:
        shutil.rmtree(target)
        raise
    return replace(extension, folder=target)


def _check_name(name: str, loaded: Loaded) -> None:
    # A config key that starts with `_` is a comment.
    if not is_id(name) or not name[0].isalnum() or name == resources.SENSOR:
        raise UsageError(
            f"Choose a name of A-Z a-z 0-9 . _ - that starts with a letter, and is not {resources.SENSOR}."
        )
    place = loaded.settings.extensions_folder / name
    taken = place if place.exists() else find_folder(name, loaded.settings)
    if taken:
        raise UsageError(f"{taken} is there already. Choose another name, or remove that folder.")


def _enable(name: str, loaded: Loaded) -> None:
    settings = loaded.settings
    key_id = settings.sensors[name].key_id if name in settings.sensors else f"sense-{name}"
    if name not in settings.sensors and settings.keyring.find(key_id):
        raise UsageError(f"The key {key_id} is in use, and a sense needs its own. Choose another name.")
    with editing_config(loaded.path) as config:
        if not settings.keyring.find(key_id):
            config.setdefault("additional_secrets", {})[key_id] = new_secret()
        config.setdefault("sensors", {}).setdefault(name, {}).update(enabled=True, key_id=key_id)
        if not settings.local_signals:
            config["local_signals"] = True
