import pytest

from tests.support.runners import pigeon


@pytest.mark.parametrize("command", ["jobs", "run", "doctor", "config check", "mcp", "key list"])
def test_a_path_that_starts_with_an_unknown_user_s_home_gets_a_message(command):
    done = pigeon(*command.split(), "--config", "~no-such-user/config.json")
    said = done.stdout + done.stderr
    assert done.returncode != 0
    assert "~no-such-user/config.json" in said
    assert "Traceback" not in said
