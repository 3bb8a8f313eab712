"""Set up the process for a command, and turn the command's errors into exit codes."""

import atexit
import gc
import os
import sys
from collections.abc import Callable

from homing_pigeon.errors import PigeonError
from homing_pigeon.text import printable, spell_out_what_the_locale_lacks

_START_GC_THRESHOLD = 200_000
_INTERRUPTED = 130


def run_as_process(command: Callable[[], object]) -> None:
    # A start is mostly imports. Collecting garbage among them, at the exit too, and searching every installed package
    # for pydantic's plug-ins took a quarter of it.
    gc.set_threshold(_START_GC_THRESHOLD)
    atexit.register(gc.freeze)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    spell_out_what_the_locale_lacks()
    try:
        command()
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except PigeonError as error:
        print(f"pigeon: {printable(str(error))}", file=sys.stderr)
        sys.exit(error.exit_code)
    except BrokenPipeError:  # as after `pigeon jobs | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more at the exit
        sys.exit(1)
    except OSError as error:
        place = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes | os.PathLike) else ""
        print(f"pigeon: {printable(place)}{error.strerror or error}", file=sys.stderr)
        sys.exit(1)
