"""`pigeon extension` and `pigeon inspect review`."""

from pathlib import Path
from typing import Annotated

import typer

from homing_pigeon.cli.options import ConfigOption, JsonOption
from homing_pigeon.cli.printing import print_rows
from homing_pigeon.config.live import LiveConfig
from homing_pigeon.config.loading import Loaded, load
from homing_pigeon.context import AppContext
from homing_pigeon.control.locate import refuse_deployed
from homing_pigeon.errors import UsageError
from homing_pigeon.extensions.loading import Extension, find_folder, open_extension
from homing_pigeon.extensions.sources import Sources
from homing_pigeon.senses.installing import add_extension, create_sense
from homing_pigeon.store.database import Database
from homing_pigeon.text import one_line

app = typer.Typer(help="Make or add an extension, and manage the sources that briefs may draw on.")

Name = Annotated[str, typer.Argument(help="The extension's name.")]
AnySource = Annotated[str | None, typer.Argument(help="A source's name, or `code`. Default: all of them.")]


@app.command()
def new(name: Name, config: ConfigOption = None) -> None:
    """Make a working sense, with a key of its own."""
    loaded = load(config)
    _say_installed(create_sense(name, loaded), loaded)


@app.command()
def add(
    origin: Annotated[str, typer.Argument(help="An extension's folder, or the example `lab-results`.")],
    config: ConfigOption = None,
) -> None:
    """Review an extension and copy it in. A sense gets a key of its own."""
    loaded = load(config)
    _say_installed(add_extension(origin, loaded), loaded)


@app.command()
def sources(name: Name, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """List what briefs about its alerts may draw on."""
    print_rows(_sources_of(name, config).listing(), ("source", "kind", "url", "state"), as_json=as_json, empty="")


@app.command()
def approve(
    name: Name, source: Annotated[str, typer.Argument(help="A source's name.")], config: ConfigOption = None
) -> None:
    """Fetch a source now, and pin it if its author did not."""
    print(f"{source} is fetched, and pinned to SHA-384 {_sources_of(name, config).approve(source)}")


@app.command()
def withhold(name: Name, source: AnySource = None, config: ConfigOption = None) -> None:
    """Keep a source, or the extension's code, from being fetched or shown to the model."""
    _sources_of(name, config).withhold(source)
    sources(name, config)


@app.command()
def release(name: Name, source: AnySource = None, config: ConfigOption = None) -> None:
    """Undo `withhold`."""
    _sources_of(name, config).withhold(source, withheld=False)
    sources(name, config)


def _sources_of(name: str, config: Path | None) -> Sources:
    loaded = load(config)
    refuse_deployed(loaded.path)
    context = AppContext(LiveConfig(loaded), Database(loaded.settings.base_dir))  # part of setting up, so it may be new
    if (folder := find_folder(name, context.settings)) is None:
        raise UsageError(f"There is no extension {name}. `pigeon inspect review` lists them.")
    return Sources(context, open_extension(folder, context.settings))


def _say_installed(extension: Extension, loaded: Loaded) -> None:
    name, manifest = extension.name, extension.manifest
    print(f"{name} is in {extension.folder}. Capabilities: {', '.join(manifest.capabilities) or 'none'}.")
    for finding in extension.findings():
        print(one_line(f"It fails review: {finding}"))
    if manifest.kind == "transport":
        print(f'Add "{name}" to `transports` in {loaded.path}, and restart the runner.')
        return
    turned_on = "" if loaded.settings.local_signals else ", and local_signals is now on"
    print(f"It is enabled in {loaded.path} with a key of its own{turned_on}.")
    if manifest.tunables:
        print(one_line(f"Under sensors.{name}.tunables you can set: {', '.join(manifest.tunables)}."))
    print("Restart the runner to start it; `pigeon alerts` shows what it files.")
