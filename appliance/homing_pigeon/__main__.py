import sys

# `python -m` puts the current folder first on the import path, and jobs may be able to write there.
if not sys.flags.safe_path:
    del sys.path[0]

from homing_pigeon.cli.entry import main

main()
