"""Python's own parser, within limits. Parsing runs nothing."""

import ast
import warnings

from homing_pigeon.oracle.syntax.escapes import UNKNOWN
from homing_pigeon.oracle.syntax.tree import TooComplex

FILE_NAME = "<job>"
# Stands in the source for text that the shell fills in at run time. It is valid as a name and inside a string.
PLACEHOLDER = "_filled_in_later_"
_MOST_CODE = 400_000

warnings.filterwarnings("ignore", module=FILE_NAME)


def parse_python(text: str) -> ast.Module:
    """Parse Python source. Raises SyntaxError, or TooComplex past the limits."""
    # A tree takes a few hundred times the memory of dense source.
    if len(text) > _MOST_CODE and sum(len(line) for line in text.split("\n") if line[:1] != "#") > _MOST_CODE:
        raise TooComplex(f"has more than {_MOST_CODE} characters of Python")
    try:
        return ast.parse(text.removeprefix("\ufeff").replace(UNKNOWN, PLACEHOLDER), FILE_NAME)
    except (MemoryError, RecursionError):
        raise TooComplex("nests too deeply") from None
    except ValueError as error:
        raise SyntaxError(str(error)) from None
