"""Run `pigeon` with some of its functions broken: `python faulty.py module:attribute,... ARGS`."""

import pkgutil
import sys

from homing_pigeon.cli.main import main


def _broken(*_args, **_kwargs):
    raise RuntimeError("a planted fault")


if __name__ == "__main__":
    for name in sys.argv.pop(1).split(","):
        module, _, path = f"homing_pigeon.{name}".partition(":")
        holder, _, attribute = path.rpartition(".")
        target = pkgutil.resolve_name(f"{module}:{holder}")
        assert hasattr(target, attribute), name
        setattr(target, attribute, _broken)
    main()
