import pytest

from tests.support import images, virtual_machine

IN_THE_MACHINE = [
    pytest.mark.virtual_machine,
    pytest.mark.needs(*virtual_machine.PROGRAMS, *images.PROGRAMS, "dovecot", "busybox"),
    pytest.mark.needs_root,
    pytest.mark.timeout(3600),
]
