"""`pigeon posture`: what this box allows, and where each setting came from."""

from collections.abc import Mapping
from contextlib import closing

from homing_pigeon.cli.options import ConfigOption, JsonOption
from homing_pigeon.cli.printing import print_json
from homing_pigeon.cli.sender_mailbox import current_holders
from homing_pigeon.config.loading import load
from homing_pigeon.config.posture import describe
from homing_pigeon.config.settings import Settings
from homing_pigeon.protocol.keys import Key
from homing_pigeon.store.database import FILE_NAME, Database
from homing_pigeon.store.revocations import is_revoked
from homing_pigeon.text import one_line


def posture(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Say in plain words what this box allows, and whether the profile, the file or the environment says so."""
    loaded = load(config)
    sources = _leaves(loaded.sources)
    described = describe(loaded.settings, _revoked(loaded.settings), current_holders(loaded.settings))
    topics = {
        topic: [(said.text, {key: _source(key, sources) for key in said.settings}) for said in statements]
        for topic, statements in described.items()
    }
    if as_json:
        rows = [{"topic": topic, "text": text, "sources": why} for topic in topics for text, why in topics[topic]]
        print_json({"profile": loaded.settings.profile, "statements": rows, "sources": sources})
        return
    print(one_line(f"Config: {loaded.path if loaded.path.exists() else 'no file'}"))
    print(f"Profile: {loaded.settings.profile or 'none'}")
    for topic, statements in topics.items():
        print(f"\n{topic}")
        for text, why in statements:
            print(f"  {one_line(text)}\n      {one_line('; '.join(f'{key}: {why[key]}' for key in why))}")
    cited = [key for statements in topics.values() for _, why in statements for key in why]
    if others := [key for key in sources if key != "profile" and not any(_within(key, area) for area in cited)]:
        print("\nAlso set")
        for key in sorted(others):
            print(f"  {one_line(key)}: {one_line(sources[key])}")
    for warning in loaded.warnings:
        print(f"\nWarning: {one_line(warning)}")


def _leaves(sources: Mapping[str, str]) -> dict[str, str]:
    """Without the sections, which only hold settings."""
    sections = {key.rpartition(".")[0] for key in sources}
    return {key: source for key, source in sources.items() if key not in sections}


def _within(key: str, area: str) -> bool:
    return f"{key}.".startswith(f"{area}.")


def _source(area: str, sources: Mapping[str, str]) -> str:
    return " and ".join(dict.fromkeys(source for key, source in sources.items() if _within(key, area))) or "default"


def _revoked(settings: Settings) -> list[Key]:
    if not (settings.base_dir / FILE_NAME).exists():
        return []
    with closing(Database(settings.base_dir)) as db:
        return [key for key in settings.keyring if is_revoked(db, key)]
