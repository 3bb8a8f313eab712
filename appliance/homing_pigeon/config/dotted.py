"""Address one setting by its dotted key, such as `folders.app.path`, and read a value for it from typed text."""

import difflib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, SecretStr

from homing_pigeon.config.sections import Recipe
from homing_pigeon.config.settings import Settings
from homing_pigeon.errors import UsageError
from homing_pigeon.system.home import expand_home

_FILES = "additional_secrets_files"


@dataclass(frozen=True)
class SettingKey:
    """The place of one setting in config.json, and the type of its value."""

    path: tuple[str, ...]
    annotation: Any

    def __str__(self) -> str:
        return ".".join(self.path)

    @property
    def is_secret(self) -> bool:
        return self.annotation is SecretStr or SecretStr in _alternatives(self.annotation)

    def parse(self, text: str) -> Any:
        """The value for config.json. Text needs no quotes, a list may be `a,b`, and a path is made absolute."""
        kinds = _alternatives(self.annotation)
        if kinds == [Path] and text.strip():
            return str(expand_home(text.strip()).absolute())
        if all(kind in (str, SecretStr) for kind in kinds):
            return text
        if text.strip().lower() in ("true", "false", "null"):
            return json.loads(text.lower())
        listed = next((kind for kind in kinds if get_origin(kind) is list), None)
        if listed and not text.lstrip().startswith("["):
            member = SettingKey(self.path, get_args(listed)[0])
            return [member.parse(word.strip()) for word in text.split(",") if word.strip()]
        if self.annotation is Recipe and not text.lstrip().startswith('{"'):
            return text  # a bare script, which may well start with a bracket
        try:
            return json.loads(text, parse_constant=str)
        except (ValueError, RecursionError) as error:
            if text.lstrip().startswith(("[", "{")):
                raise UsageError(f"The value for {self} starts like JSON, but is not valid: {error}.") from None
            return text.strip()

    def put(self, config: dict[str, Any], value: Any) -> None:
        for name in self.path[:-1]:
            if not isinstance(config.get(name), dict):
                config[name] = _spelled_out(config.get(name))
            config = config[name]
        config[self.path[-1]] = value

    def value_in(self, settings: Settings) -> Any:
        """Raises UsageError if the key goes through a name, such as a folder's, that the settings lack."""
        value: Any = settings
        for depth, name in enumerate(self.path, 1):
            members = _members(value) if isinstance(value, BaseModel | dict) else {}
            if name not in members:
                raise UsageError(f"{'.'.join(self.path[:depth])} is not set.")
            value = members[name]
        return value


def find_setting(dotted: str, config: Mapping[str, Any]) -> SettingKey:
    """Raises UsageError, naming the nearest key. `config` supplies the names in use, which may hold dots themselves."""
    parts = dotted.strip().split(".")
    path: list[str] = []
    annotation: Any = Settings
    written: Any = config
    while parts:
        written = written if isinstance(written, Mapping) else {}
        kinds = _alternatives(annotation)
        if section := next((kind for kind in kinds if _is_section(kind)), None):
            name, annotation = _member(section, parts.pop(0).strip().lower(), path)
        elif mapping := next((kind for kind in kinds if get_origin(kind) is dict), None):
            annotation = get_args(mapping)[1]
            name = _take_name(parts, written, has_members=any(map(_has_members, _alternatives(annotation))))
        else:
            raise UsageError(f"{'.'.join(path)} is one value, and has no member {parts[0]}.")
        path.append(name)
        written = written.get(name)
    return SettingKey(tuple(path), annotation)


def remove_written(config: dict[str, Any], dotted: str) -> bool:
    """Remove a key as the file spells it, which may be a typo. Returns whether it was there."""
    if dotted in config:
        del config[dotted]
        return True
    return any(
        remove_written(member, dotted.removeprefix(f"{name}."))
        for name, member in config.items()
        if isinstance(member, dict) and dotted.startswith(f"{name}.")
    )


def section_keys(section: type[BaseModel] = Settings, prefix: str = "") -> Iterator[str]:
    """Every dotted key that does not go through a name of the owner's choosing."""
    for name, field in section.model_fields.items():
        yield prefix + name
        if _is_section(field.annotation):
            yield from section_keys(field.annotation, f"{prefix}{name}.")  # type: ignore[arg-type]


def as_json(value: Any, *, reveal: bool) -> Any:
    """A setting's value as plain data, with its secrets hidden unless `reveal` is true."""
    if isinstance(value, SecretStr):
        return value.get_secret_value() if reveal else "[secret]"
    if isinstance(value, BaseModel | dict):
        return {name: as_json(member, reveal=reveal) for name, member in _members(value).items()}
    if isinstance(value, list | tuple):
        return [as_json(member, reveal=reveal) for member in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return str(value) if isinstance(value, Path) else value


def _members(value: BaseModel | dict[str, Any]) -> dict[str, Any]:
    # Given a section itself, dict() would take one with a setting named `keys` for a mapping.
    return dict(iter(value)) if isinstance(value, BaseModel) else value


def _member(section: type[BaseModel], name: str, above: list[str]) -> tuple[str, Any]:
    fields = section.model_fields
    if name in fields:
        return name, fields[name].annotation
    if name == _FILES and section is Settings:
        return name, dict[str, Path]
    secret = fields.get(name.removesuffix("_file"))
    if secret and SettingKey((), secret.annotation).is_secret:
        return name, Path
    nearest = difflib.get_close_matches(name, list(fields), 1, 0)[0]
    raise UsageError(f"{'.'.join([*above, name])} is not a setting. The nearest is {'.'.join([*above, nearest])}.")


def _take_name(parts: list[str], written: Mapping[str, Any], *, has_members: bool) -> str:
    """Take from the front of `parts` the name of a key, folder or recipe: the longest that is in use, or a new one."""
    in_use = [count for count in range(len(parts), 0, -1) if ".".join(parts[:count]) in written]
    count = next(iter(in_use), 1) if has_members else len(parts)
    name, parts[:] = ".".join(parts[:count]), parts[count:]
    if not name or name.startswith("_"):
        raise UsageError("A name in a key cannot be empty, or start with _, which marks a comment.")
    return name


def _spelled_out(short_form: object) -> dict[str, Any]:
    """The section that a recipe's bare script, or a trigger's bare switch, stands for."""
    if isinstance(short_form, bool):
        return {"enabled": short_form}
    return {"script": short_form} if isinstance(short_form, str) else {}


def _alternatives(annotation: Any) -> list[Any]:
    """The types that a value may have, apart from None."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _alternatives(parts[0])
    if origin in (Union, UnionType):
        return [kind for part in parts for kind in _alternatives(part)]
    if origin is Literal:
        return [Literal]
    return [] if annotation is NoneType else [annotation]


def _is_section(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, BaseModel)


def _has_members(kind: Any) -> bool:
    return _is_section(kind) or get_origin(kind) is dict
