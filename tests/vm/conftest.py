import os
import shutil
from pathlib import Path

import pytest

from tests.support.virtual_machine import VirtualMachine, build_disk


@pytest.fixture(scope="session")
def machine(tmp_path_factory):
    """One running machine for all tests, with the working tree installed."""
    kept = os.environ.get("VM_CACHE")
    folder = Path(kept) if kept else tmp_path_factory.mktemp("vm")
    try:
        build_disk(folder)
        with VirtualMachine(folder) as running:
            running.install_product()
            yield running
    finally:
        if not kept:
            shutil.rmtree(folder)
