"""`pigeon config`."""

import os
import shlex
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from homing_pigeon.cli.asking import ask, at_a_terminal, confirm, read_secret, tell
from homing_pigeon.cli.config_get import KeyArgument, get
from homing_pigeon.cli.options import ConfigOption, JsonOption
from homing_pigeon.cli.printing import print_json
from homing_pigeon.cli.state import describe_effect
from homing_pigeon.config.file import config_lock, config_path, read_config, write_private_file
from homing_pigeon.config.loading import InvalidSettings, load
from homing_pigeon.config.logins import plain_text_warnings
from homing_pigeon.config.paging import missing_half, paging_faults
from homing_pigeon.config.status import is_within
from homing_pigeon.control import editing
from homing_pigeon.control.edit_effect import EditEffect, effect_of_edit
from homing_pigeon.errors import ConfigError, PigeonError
from homing_pigeon.system import WINDOWS
from homing_pigeon.system.disk import keep_private
from homing_pigeon.text import one_line, printable

app = typer.Typer(help="Read and change the settings. A running runner takes most changes at once.")
app.command()(get)


@app.command("set", context_settings={"ignore_unknown_options": True})  # a Telegram group's id starts with a dash
def set_(
    key: KeyArgument,
    value: Annotated[
        str,
        typer.Argument(metavar="VALUE", help="Text, a number, true, a,b or JSON. - asks for a secret."),
    ],
    config: ConfigOption = None,
) -> None:
    """Change one setting, and say whether the change is in force. A bad value changes nothing."""
    path = config_path(config)
    if value == "-":
        value = ask(f"The value of {one_line(key)}", "it", hidden=True) if at_a_terminal() else read_secret(Path("-"))
    setting = editing.set_setting(path, key, value)
    _report(f"Set {setting}.", path, str(setting))
    if setting.path[0] == "folders" and setting.path[2:] == ("path",) and not Path(setting.parse(value)).is_dir():
        tell(f"There is no folder at {setting.parse(value)} yet. Until there is, jobs that ask for it are rejected.")
    if setting.path[0] in ("key_policies", "chat"):
        with suppress(ConfigError):  # the file may have had another fault before this edit
            for changed, warning in plain_text_warnings(load(path).settings):
                if is_within(changed, str(setting)):
                    tell(warning)


@app.command()
def unset(key: KeyArgument, config: ConfigOption = None) -> None:
    """Remove a setting from the file, so that the profile or the default holds. It also removes a misspelled key."""
    path = config_path(config)
    if editing.unset_setting(path, key):
        _report(f"Removed {key}.", path, key)
    else:
        print(one_line(f"{path} does not set {key}. Nothing was changed."))


@app.command()
def edit(config: ConfigOption = None) -> None:
    """Open a copy of the config in $VISUAL or $EDITOR, and save it over the config only if it is valid."""
    path = config_path(config)
    if not path.exists():
        raise ConfigError(f"There is no config at {path}. Make one with `pigeon init`, or pass --config.")
    original = path.read_bytes()
    # Beside the config, and not in /tmp: it holds the same secrets.
    handle, name = tempfile.mkstemp(dir=path.resolve().parent, prefix=f".{path.stem}-", suffix=".json")
    draft = Path(name)
    with os.fdopen(handle, "wb") as file:
        keep_private(draft)
        file.write(original)
    try:
        _edit_until_valid(draft, path)
        with config_lock(path):
            if path.read_bytes() != original:
                raise PigeonError(f"{path} was changed while you edited it.")
            if changed := draft.read_bytes() != original:
                write_private_file(path, draft.read_bytes())
    except PigeonError as error:
        if draft.read_bytes() != original:
            raise type(error)(f"{error}\nNothing was changed. Your version is kept as {draft}") from None
        draft.unlink()
        raise
    draft.unlink()
    _report("Saved.", path) if changed else print("Nothing was changed.")


@app.command()
def check(config: ConfigOption = None, as_data: JsonOption = False) -> None:
    """List every fault of the config, or say how much of it is in force. Exits with 78 if it has a fault."""
    loaded = load(config)
    dri = loaded.settings.dri
    if faults := [*paging_faults(dri), *missing_half(dri)] if dri.enabled else []:
        raise InvalidSettings(f"The settings in {loaded.path}", faults)
    effect = effect_of_edit(loaded.path) if loaded.path.exists() else EditEffect("none")
    if as_data:
        print_json({"config": loaded.path, "warnings": loaded.warnings} | asdict(effect))
        return
    print(one_line(f"The settings in {loaded.path} are valid."))
    for warning in loaded.warnings:
        print(one_line(f"Warning: {warning}"))
    if effect.runner != "none":
        print(describe_effect(effect))


def _edit_until_valid(draft: Path, path: Path) -> None:
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or ("notepad" if WINDOWS else "vi")
    while True:
        try:
            words = shlex.split(
                editor.replace("\\", "\\\\") if WINDOWS else editor
            )  # there, a backslash escapes nothing
            failed = subprocess.run([*words, draft], check=False).returncode
        except (OSError, ValueError):
            raise PigeonError(f"Cannot start the editor `{editor}`. Set EDITOR, or use `pigeon config set`.") from None
        if failed:
            raise PigeonError(f"The editor `{editor}` exited with {failed}.")
        try:
            faults = editing.faults_of(read_config(draft), path)
        except ConfigError as error:
            faults = [str(error)]
        if not faults:
            return
        problem = "\n  - ".join(["The edited settings cannot be used:", *faults])
        if not confirm(f"{printable(problem)}\nEdit them again?", default=True):
            raise ConfigError(problem)


def _report(done: str, path: Path, key: str | None = None) -> None:
    effect = effect_of_edit(path)
    if key and (source := editing.overriding_variable(path, key)):
        print(one_line(f"{done} Not in force: the {source} overrides the file."))
        return
    own = effect.about(key if key == "transport_file" else key.removesuffix("_file")) if key else effect
    print(f"{one_line(done)} {describe_effect(own)}")
    if others := [waiting for waiting in effect.waiting if waiting not in own.waiting]:
        print(one_line(f"Earlier changes still wait for a restart: {', '.join(others)}."))
