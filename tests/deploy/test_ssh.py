import re
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from homing_pigeon.errors import PigeonError, UsageError
from pigeon_deploy import programs
from pigeon_deploy.recipes.layout import interpret
from pigeon_deploy.ssh import Login, public_key

DEBIAN = {"architecture": "arm64", "about": "", "apparmor": "", "/run/systemd/system": "exists"}
APPARMOR = {"apparmor": "Y", "apparmor_parser": "exists"}


@given(st.text("ab1-.@:[] \n$;o=", max_size=12))
@example("-oProxyCommand=x")
@example("pi@[::1]:2222")
def test_a_destination_is_refused_or_is_only_a_destination(text):
    try:
        login = Login.parse(text)
    except UsageError:
        return
    assert Login.parse(str(login)) == login
    assert re.fullmatch(r"[\w:.][\w:.-]*", login.arguments(Path("pin"))[-1])


@pytest.mark.needs("ssh-keygen")
def test_a_new_pin_is_held_to_what_the_owner_already_knows(tmp_path):
    shown, other = (f"[attic]:2222 {public_key(tmp_path / name)}" for name in ("shown", "other"))
    login = Login(host="attic", port=2222, known_host=shown)
    assert "first time" in login.check_pin(None)
    assert login.check_pin(programs.output("ssh-keygen", "-lf", tmp_path / "shown").split()[1])

    (known := Path.home() / ".ssh/known_hosts").parent.mkdir(parents=True)
    known.write_text(shown + "\n")
    programs.output("ssh-keygen", "-H", "-f", known)
    assert "as in your known_hosts" in login.check_pin(None)
    known.write_text(other + "\n")
    with pytest.raises(PigeonError, match="not the one in your known_hosts"):
        login.check_pin(None)


@pytest.mark.parametrize(
    ("seen", "abi"),
    [({}, None), ({"apparmor": "Y"}, None), (APPARMOR, 3), (APPARMOR | {"/etc/apparmor.d/abi/4.0": "exists"}, 4)],
)
def test_the_apparmor_profile_suits_the_host(seen, abi):
    assert interpret(DEBIAN | seen, "attic", "pigeon").apparmor_abi == abi


@pytest.mark.parametrize(
    ("seen", "reason"),
    [
        ({"architecture": "armhf"}, "needs amd64 or arm64"),
        ({"architecture": ""}, "not Debian or Ubuntu"),
        ({"about": '{"name": "other"}'}, "holds other"),
    ],
)
def test_an_unsuitable_host_is_refused(seen, reason):
    with pytest.raises(PigeonError, match=reason):
        interpret(DEBIAN | seen, "attic", "pigeon")
