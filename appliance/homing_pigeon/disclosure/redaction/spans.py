"""Where a secret lies, and the pieces of pattern that all the finders share."""

from typing import NamedTuple

LONGEST_KEY = 32 * 1024  # bytes of a private key, the longest kind of secret
# Not `\b`, which misses a token that follows a colour code, an escaped line break or a URL's `%3D`.
START = r"(?:^|[^A-Za-z0-9]|\\[nrt]|\[[0-9;]*m|%[0-9A-F]{2})"
# A line break as a terminal, a mail program or a shell script puts it inside a long word.
WRAP = r"\\?\r?\n[ \t]*"


class SecretSpan(NamedTuple):
    start: int
    end: int
    family: str
    context: int  # where the whole match starts, with the words that identify the secret
