import gzip
import hashlib
import io
import json
import ssl
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st

from homing_pigeon.errors import PigeonError
from homing_pigeon.extensions import passages
from homing_pigeon.extensions.loading import load_extension
from homing_pigeon.extensions.passages import best_passages, documents_in
from homing_pigeon.extensions.sources import Sources
from tests.support.boxes import make_box, wait_for
from tests.support.model import FakeModel
from tests.support.senses import write_extension

SPEC = b"too_hot is raised at 250 degrees, says the specification"
LOOPBACK = {"allowed_download_hosts": ["127.0.0.1"]}


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.server.content)

    def log_message(self, *_):
        pass


@pytest.fixture
def site(tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with HTTPServer(("127.0.0.1", 0), Site) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.asked, server.content = [], SPEC
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def declare(site, tmp_path):
    """Writes the extension with one source, `spec`, and returns its sources as a box sees them."""

    def write(top=None, **changes):
        url = f"https://127.0.0.1:{site.server_port}/spec"
        source = {"name": "spec", "kind": "specification", "url": url, "sha384": hashlib.sha384(SPEC).hexdigest()}
        declaration = json.dumps({"sources": [source | changes]} | (top or {}))
        write_extension(tmp_path, {"sources.json": declaration, "probe.py": "thermocouple = 2"})
        box = make_box(tmp_path, extensions_dir=str(tmp_path), **LOOPBACK)
        return Sources(box, load_extension("lab", box.settings))

    return write


def states(sources):
    return [row["state"] for row in sources.listing()]


def test_a_pinned_source_is_fetched_once_in_the_background_and_reaches_the_brief(declare, make_watch, site):
    sources = declare()
    with FakeModel() as model:
        watch = make_watch(inference=model.settings, **LOOPBACK)
        wait_for(lambda: states(sources) == ["ready", "ready"])
        watch.send(severity="high", signal="too_hot")
        assert SPEC.decode() in wait_for(lambda: model.prompts)[0]
    sources.fetch_missing()
    assert site.asked == ["/spec"]


@pytest.mark.parametrize(
    ("settings", "fetches"),
    [
        ({"oracle_mode": "deterministic"}, False),
        ({"inference": {}}, False),
        ({"extension_sources": False}, False),
        ({"oracle_mode": "deterministic", "extension_sources": True}, True),
    ],
)
def test_without_a_model_nothing_is_fetched_unless_the_owner_says(declare, make_watch, site, settings, fetches):
    declare()
    with FakeModel() as model:
        make_watch(**LOOPBACK | {"inference": model.settings} | settings)
    for thread in threading.enumerate():
        if thread.name == "extension sources":
            thread.join()
    assert bool(site.asked) == fetches


def test_what_does_not_match_its_pin_is_refused_even_when_the_owner_approves(declare, site):
    sources, site.content = declare(), b"too_hot was changed"
    sources.fetch_missing()
    assert states(sources)[1] == "refused: what came does not match its SHA-384"
    with pytest.raises(PigeonError, match="SHA-384"):
        sources.approve("spec")
    assert "changed" not in sources.passages("too_hot")


def test_a_stored_source_that_was_altered_is_not_used_and_is_fetched_again(declare, tmp_path):
    sources = declare()
    sources.fetch_missing()
    next((tmp_path / "state" / "extension-sources" / "lab").iterdir()).write_text("too_hot was changed")
    assert "changed" not in sources.passages("too_hot")
    sources.fetch_missing()
    assert "specification" in sources.passages("too_hot")


def test_an_unpinned_source_waits_for_the_owner_whose_pin_holds_for_that_url(declare, site):
    sources = declare(sha384="")
    sources.fetch_missing()
    assert (site.asked, states(sources)[1].partition(":")[0]) == ([], "unpinned")
    assert sources.approve("spec") == hashlib.sha384(SPEC).hexdigest()
    assert "specification" in declare(sha384=None).passages("too_hot")
    moved = declare(sha384=None, url=f"https://127.0.0.1:{site.server_port}/moved")
    assert states(moved)[1].startswith("unpinned")


def test_the_owner_can_withhold_one_or_all_and_undo_it(declare):
    sources = declare()
    sources.fetch_missing()
    sources.withhold("code")
    assert sources.passages("too_hot") == f"From spec:\n{SPEC.decode()}"
    sources.withhold(None)
    assert sources.passages("too_hot") == ""
    sources.withhold("spec", withheld=False)
    assert states(sources) == ["withheld by the owner", "ready"]
    sources.withhold(None, withheld=False)
    assert states(sources) == ["ready", "ready"]


def test_what_the_author_withholds_the_owner_cannot_release(declare, site):
    sources = declare({"withhold_code": True}, withhold=True)
    sources.withhold(None, withheld=False)
    sources.fetch_missing()
    with pytest.raises(PigeonError, match="its author"):
        sources.approve("spec")
    assert (site.asked, sources.passages("thermocouple")) == ([], "")


@pytest.mark.parametrize("wrong", [{"url": "http://127.0.0.1/spec"}, {"name": "code"}, {"witheld": True}])
def test_an_unreadable_declaration_withholds_everything(declare, wrong):
    sources = declare(**wrong)
    assert states(sources)[0].startswith("sources.json:")
    assert sources.passages("thermocouple") == ""


def as_tar(files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return gzip.compress(packed.getvalue(), mtime=0)


def as_zip(files):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


@pytest.mark.parametrize("pack", [as_tar, as_zip])
def test_the_passage_about_the_signal_is_found_in_an_archive(pack):
    page = b"<html><script>too_hot fired()</script><p>too_hot means <b>fire</b></html>"
    files = {f"src/{number}.c": b"int filler;\n" * 500 for number in range(20)} | {"a.png": b"too_hot\0", "doc": page}
    found = best_passages(documents_in("up", pack(files)), "too_hot fired")
    assert found.split()[:5] == ["From", "up/doc:", "too_hot", "means", "fire"]
    assert len(found) < 6000


@pytest.mark.parametrize("pack", [as_tar, as_zip])
def test_an_archive_is_expanded_only_so_far(pack, monkeypatch):
    monkeypatch.setattr(passages, "MAX_EXPANDED_BYTES", 50_000)
    texts = dict(documents_in("up", pack({str(number): b"x" * 10_000 for number in range(100)})))
    assert 40_000 <= sum(map(len, texts.values())) <= 50_000


@given(st.sampled_from([as_tar, as_zip]), st.integers(4, 200), st.binary(max_size=4))
def test_a_damaged_archive_gives_what_it_can(pack, place, damage):
    whole = pack({"a": b"first", "b": b"second"})
    assert len(list(documents_in("up", whole[:place] + damage + whole[place + 1 :]))) <= 2
