"""Decode mail text under the character set labels that mail clients really use."""

import encodings.aliases
from contextlib import suppress
from functools import cache

# Clients put these on text that is really UTF-8 or Windows-1252.
_UNRELIABLE = ("", "us-ascii", "ascii")
_QUADRATIC = {"punycode", "idna"}  # no mail uses them


def codec_for(label: str) -> str | None:
    """Python's codec for a label, or None if the label says nothing usable, as `unknown-8bit` does.

    The web's table comes first, since clients write `iso-8859-1` or `gb2312` on text in those sets' larger successors.
    """
    label = label.strip().lower()
    if label == "utf-8":
        return label
    if label in _UNRELIABLE or not label.isascii():
        return None
    import webencodings

    encoding = webencodings.lookup(label)
    if encoding and encoding.name not in ("replacement", "x-user-defined") and label != "utf-16":
        return str(encoding.codec_info.name)
    name = encodings.normalize_encoding(label)
    if (name := encodings.aliases.aliases.get(name, name)) in _python_codecs():
        with suppress(LookupError, ValueError):
            b"text".decode(name, "replace")  # raises for a codec that gives no text, such as hex
            return name
    return None


@cache
def _python_codecs() -> set[str]:
    """The names worth looking up. Python remembers each one that it is asked for, and a stranger can invent many."""
    import pkgutil

    return {module.name for module in pkgutil.iter_modules(encodings.__path__)} - _QUADRATIC


def decode(content: bytes, label: str) -> str:
    """The text, without a byte order mark. With no usable label it is UTF-8 if it can be, or else Windows-1252."""
    if codec := codec_for(label):
        return content.decode(codec, "replace").removeprefix("\ufeff")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252", "replace")
