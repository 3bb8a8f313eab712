import functools
import re
import subprocess
import sys
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
import yaml

from homing_pigeon.errors import UsageError
from pigeon_deploy import releases
from pigeon_deploy.releases import ReleaseSource
from pigeon_deploy.signatures import BadSignature
from tests.support.signing import REPOSITORY

CHECKOUT = Path(__file__).parents[2]
WORKFLOW = CHECKOUT / releases.WORKFLOW


@pytest.fixture
def served(sigstore, tmp_path):
    sigstore.release(tmp_path / "files", "1.2.0")
    server = HTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=tmp_path / "files"))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield ReleaseSource.parse(REPOSITORY, f"http://127.0.0.1:{server.server_port}/", sigstore.trusted_root)
    server.shutdown()
    server.server_close()


def test_a_cached_image_is_checked_again(served, tmp_path):
    release, published = releases.fetch(served, " V1.2.0"), (tmp_path / "files/image-arm64.tar.gz").read_bytes()
    release.image("arm64", with_archive=True).archive.write_text("changed in the cache")
    assert release.image("arm64", with_archive=True).archive.read_bytes() == published


def test_a_server_cannot_swap_the_version_or_send_without_end(served, tmp_path):
    with pytest.raises(BadSignature, match=r"was given 1\.2\.0"):
        releases.fetch(served, "1.3.0")
    (tmp_path / "files/image-amd64.tar.gz").write_bytes(bytes(3 << 20))
    with pytest.raises(BadSignature, match="larger than"):
        releases.fetch(served).image("amd64", with_archive=True)
    (tmp_path / "files" / releases.BUNDLE).unlink()
    with pytest.raises(BadSignature, match="is missing"):
        releases.fetch(served)


def test_a_repository_is_taken_as_people_paste_it():
    for pasted in ("a/b.c", " https://github.com/a/b.c/ ", "https://github.com/a/b.c.git"):
        assert (
            ReleaseSource.parse(pasted).location("1.0.0", "f") == "https://github.com/a/b.c/releases/download/v1.0.0/f"
        )
    for wrong in ("a", "a/b/c", "https://elsewhere.invalid/a/b", "a/b@refs"):
        with pytest.raises(UsageError):
            ReleaseSource.parse(wrong)


def test_the_workflow_pins_its_actions_and_gives_each_right_to_one_job():
    workflow = yaml.safe_load(WORKFLOW.read_text())
    jobs = workflow["jobs"]
    used = [step["uses"] for job in jobs.values() for step in job["steps"] if "uses" in step]
    assert used and all(re.fullmatch(r"[\w/-]+@[0-9a-f]{40}", action) for action in used)
    rights = {name: job.get("permissions", {}) for name, job in jobs.items()}
    writers = {(name, right) for name in jobs for right, level in rights[name].items() if level == "write"}
    assert workflow["permissions"] == {}
    assert writers == {("image", "packages"), ("sign", "id-token"), ("sign", "attestations"), ("publish", "contents")}
    assert f"dist/{releases.BUNDLE}" in str(jobs["sign"])


@pytest.mark.needs("actionlint")
def test_the_workflows_pass_actionlint():
    subprocess.run(["actionlint", *WORKFLOW.parent.glob("*.yml")], check=True)


def test_without_the_extra_the_command_says_how_to_get_it():
    hidden = "import sys; sys.modules['pyinfra'] = None; from pigeon_deploy.__main__ import main; main()"
    done = subprocess.run([sys.executable, "-c", hidden], capture_output=True, text=True)
    assert done.returncode == 69 and "[deploy]" in done.stderr and "Traceback" not in done.stderr
