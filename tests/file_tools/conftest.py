import pytest

from tests.support.file_tools import Tools


@pytest.fixture
def root(tmp_path):
    (tmp_path / "workspace").mkdir()
    return tmp_path / "workspace"


@pytest.fixture
def full(root):
    return Tools(root, redacted=False)


@pytest.fixture
def redacted(root):
    return Tools(root, redacted=True)
