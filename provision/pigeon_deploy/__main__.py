"""Entry point of `pigeon-deploy`."""

import signal
import sys
from importlib.util import find_spec

from homing_pigeon.errors import Unavailable

EXTRA = ("hcloud", "pyinfra", "sigstore")


def main() -> None:
    if missing := [name for name in EXTRA if not find_spec(name)]:
        print(
            f"pigeon-deploy needs the `deploy` extra, and {', '.join(missing)} cannot be found.\n"
            "In the checkout, run: pip install '.[deploy]'",
            file=sys.stderr,
        )
        sys.exit(Unavailable.exit_code)

    from pigeon_deploy.certificates import trust_ssl_cert_file
    from pigeon_deploy.cli import run

    trust_ssl_cert_file()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # like Ctrl-C, which lists what still bills
    run()


if __name__ == "__main__":
    main()
