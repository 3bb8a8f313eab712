import pytest

from homing_pigeon.config.secrets import new_secret
from homing_pigeon.sender import Client
from tests.support.consoles import Console
from tests.support.runners import Runner


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    """A sandboxed box with an open network, the folder `site` under review, and a key whose jobs are all held."""
    folder, site = tmp_path_factory.mktemp("box"), tmp_path_factory.mktemp("site")
    runner = Runner(
        folder,
        security={"modes": {"confinement": "enforce"}, "confinement": {"network": "open"}},
        additional_secrets={"careful": new_secret(), "spare": new_secret()},
        key_policies={"careful": {"approval": "always"}},
        folders={"site": {"path": str(site), "writable": True, "review": True}},
        max_result_view="redacted",
        max_retained_bytes=400_000,
        oracle_opinion_mode="advise",
        judge="advisory",
        workers=2,
    )
    runner.site = site
    runner.start()
    with Client.from_config(runner.config_file, key_id="careful") as runner.careful:
        yield runner
    runner.stop()


@pytest.fixture(scope="module")
def console(box):
    with Console.of(box) as console:
        yield console.sign_in()
    assert console.process.returncode == 0
    assert "Traceback" not in console.log_file.read_text()
