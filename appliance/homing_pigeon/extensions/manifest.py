"""`extension.json`, API 1. Unknown members are ignored, since members may be added to it."""

import json
import shlex
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from homing_pigeon.errors import PigeonError
from homing_pigeon.protocol.fields import Argument, Id, Label, Word

MANIFEST = "extension.json"
MAX_DOCUMENT_BYTES = 256 * 1024

Capability = Literal["network", "listen", "subprocess", "native"]


class ExtensionRefused(PigeonError):
    """An extension, or a file of it, cannot be used."""


class Document(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, hide_input_in_errors=True, coerce_numbers_to_str=True)


D = TypeVar("D", bound=Document)


def _as_words(entry: object) -> object:
    return shlex.split(entry) if isinstance(entry, str) else entry or []


def _as_defaults(tunables: Any) -> Any:
    """Map each tunable to its default.

    Each is a bare default or `{default, description}`, under its name or listed with it.
    """
    if isinstance(tunables, list) and all(isinstance(item, dict) and "name" in item for item in tunables):
        return {str(item["name"]): item.get("default") for item in tunables}
    if isinstance(tunables, dict):
        return {name: item.get("default", item) if isinstance(item, dict) else item for name, item in tunables.items()}
    return tunables or {}


class Signal(Document):
    name: Label
    description: str = Field(max_length=2000)


class Manifest(Document):
    name: Id
    version: str
    api_version: Literal[1]
    kind: Annotated[Literal["sense", "transport"], Word]
    description: str
    capabilities: list[Annotated[Capability, Word]] = []
    publisher: Any = None
    tunables: Annotated[dict[str, Any], BeforeValidator(_as_defaults)] = {}
    entry: Annotated[list[Argument], BeforeValidator(_as_words)] = []
    signals: list[Signal] = []


def read_manifest(folder: Path) -> Manifest:
    return read_document(folder / MANIFEST, Manifest)


def read_document(path: Path, shape: type[D]) -> D:
    try:
        if not path.is_file() or path.stat().st_size > MAX_DOCUMENT_BYTES:
            raise ExtensionRefused(f"{path} must be a file of at most {MAX_DOCUMENT_BYTES // 1024} KiB")
        return shape.model_validate(json.loads(path.read_bytes()))
    except OSError as error:
        raise ExtensionRefused(f"cannot read {path}: {error.strerror}") from None
    except ValidationError as invalid:
        faults = (f"{'.'.join(map(str, fault['loc'])) or 'the top'}: {fault['msg']}" for fault in invalid.errors()[:5])
        raise ExtensionRefused(f"{path.name}: {'; '.join(faults)}") from None
    except (ValueError, RecursionError) as error:
        raise ExtensionRefused(f"{path.name} is not valid JSON: {error}") from None
