import json
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from homing_pigeon.extensions.manifest import ExtensionRefused, read_manifest
from homing_pigeon.extensions.review import folder as folder_review
from homing_pigeon.extensions.review.python import read_python
from homing_pigeon.senses.installing import EXAMPLES
from tests.support.senses import write_extension

STATE = Path("/srv/box")
ALL = ["network", "listen", "subprocess", "native"]


def findings_in(folder):
    return folder_review.review_folder(folder, read_manifest(folder), STATE, [Path("/srv/pigeon.json")], shutil.which)


@pytest.fixture
def review(tmp_path):
    return lambda files, **manifest: findings_in(write_extension(tmp_path, files, **manifest))


@pytest.mark.parametrize(
    ("name", "code", "capability"),
    [
        ("a.py", "import requests", "network"),
        ("a.py", "import socket", "network"),
        ("a.py", "from urllib import request", "network"),
        ("a.py", "import socket as s\ns.socket().connect(place)", "network"),
        ("a.py", "from socket import create_connection as dial", "network"),
        ("a.py", "import socket\nsocket.socket().listen()", "listen"),
        ("a.py", "from http.server import HTTPServer", "listen"),
        ("a.py", "import asyncio\nasyncio.start_server(f)", "listen"),
        ("deep/a.py", "def f():\n    import subprocess", "subprocess"),
        ("a.py", "import os.path\nos.system('true')", "subprocess"),
        ("a.py", "from os import execvp as go", "subprocess"),
        ("a.py", "import os\nx = os\nx.popen('true')", "subprocess"),
        ("a.py", "import os\ngetattr(os, 'system')('true')", "subprocess"),
        ("a.py", "__import__('os').system('true')", "subprocess"),
        ("a.py", "import importlib\nimportlib.import_module('subprocess')", "subprocess"),
        ("a.py", "from importlib import import_module\nimport_module('subprocess')", "subprocess"),
        ("a.py", "import os\nos.system('true')\ndef f():\n    import json as os", "subprocess"),
        ("a.py", "\ufeffimport subprocess\r\n", "subprocess"),
        ("tool", "#!/usr/bin/env python3\nimport subprocess", "subprocess"),
        ("a.py", "import ctypes", "native"),
        ("a.py", "exec(text)", "native"),
        ("a.py", "__import__(name)", "native"),
        ("a.py", "import os\ngetattr(os, name)", "native"),
        ("a.py", "from os import *", "native"),
        ("fast.so", "", "native"),
        ("a.pyc", "", "native"),
        ("tool", "\x7fELF\0", "native"),
        ("tool", "#!/usr/bin/lua\n", "native"),
        ("a.sh", 'page=$(curl -s "$url")', "network"),
        ("a.sh", 'if true; then\n  /usr/bin/wget "$url"; fi', "network"),
        ("a.sh", "nc -v -l 9000", "listen"),
        ("a.sh", 'cat "$1" | sh', "subprocess"),
        ("a.js", "require('node:child_process')", "subprocess"),
        ("a.js", "fetch(url)", "network"),
        ("a.js", "require('http').createServer(f).listen(9000)", "listen"),
        ("a.rb", "require 'net/http'", "network"),
        ("a.pl", "system('true');", "subprocess"),
    ],
)
def test_what_code_does_needs_its_capability_and_no_other(review, name, code, capability):
    findings = review({name: code})
    assert any(finding.startswith(f"{name}:") and capability in finding for finding in findings), findings
    assert review({name: code}, capabilities=[capability]) == []


@pytest.mark.parametrize(
    "files",
    [
        {"a.py": '"""Never reads shared_secret."""\n# import subprocess\nprint("os.system")'},
        {"a.py": "import asyncio, re, sqlite3\nre.compile('x'), sqlite3.connect('a.db'), self.db.connect()"},
        {"a.py": "from urllib.parse import quote\nimport os\nos.environ.get('A'), getattr(os, 'O_BINARY', 0)"},
        {"a.py": "from . import requests\nmodel.eval()\nopen('config.json'), open('/srv/boxes/1')"},
        {"a.py": "from re import compile\ncompile('x')"},
        {"a.py": "from homing_pigeon.senses.kit import Sense\ninbox = '/srv/box/local-inbox'"},
        {"a.py": "title = 'שלום'"},
        {"a.sh": '# uses no curl\necho "no curl here"\nmv "$1" done/'},
        {"README.md": "Add a key to additional_secrets in ~/.config/homing-pigeon/config.json."},
        {".git/hooks/a.sample": "#!/bin/sh\ncurl x", "__pycache__/a.cpython-311.pyc": "\0", "logo.png": b"\x89PNG\0"},
    ],
)
def test_ordinary_code_passes(review, files):
    assert review(files) == []


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"lib/a.py": "def f(:"}, "lib/a.py: it does not compile"),
        ({"a.py": "return 1"}, "does not compile"),
        ({"a.py": "x" + ".y" * 50_000}, "does not compile"),
        ({"a.py": b"\xff\0"}, "does not compile"),
        ({"a": "#!/bin/sh\nif true; then"}, "does not compile"),
        ({"a.py": "x = 1\n# \u202e"}, "a.py:2: it has the bidi control character U+202E"),
        ({"notes.txt": "\u2066"}, "bidi"),
        ({"a\u202eyp.txt": ""}, "its name has a bidi"),
        ({"a.py": "open('/srv/box/jobs')"}, "runner's state"),
        ({"a.py": "open('/srv/box/local-inbox/../jobs')"}, "runner's state"),
        ({"a.py": "open('pigeon' '.db')"}, "runner's state"),
        ({"a.py": "home / '.config' / 'homing-pigeon'"}, "runner's state"),
        ({"a.py": "config['shared_secret']"}, "runner's state"),
        ({"a.py": "from homing_pigeon.config.loading import load"}, "runner's state"),
        ({"a.sh": "cat ~/.local/state/homing-pigeon/x"}, "runner's state"),
        ({"a.sh": "cat /srv/pigeon.json"}, "runner's state"),
        ({"a.sh": "ls ../../jobs"}, "runner's state"),
        ({"paths.yaml": "db: /srv/box"}, "runner's state"),
        ({"a.py": "#" * 1_100_000}, "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_no_capability_excuses_these(review, files, expected):
    (finding,) = review(files, capabilities=ALL)
    assert expected in finding


@pytest.mark.parametrize(
    ("entry", "passes"),
    [
        (["{python}", "-u", "main.py", "--channel", "{channel_dir}"], True),
        ("python3 ./main.py", True),
        (["{python}", "-m", "main"], True),
        (["/bin/sh", "-eu", "run.sh"], True),
        (["./run.sh"], True),
        (["{python}", "../other/main.py"], False),
        (["{python}", "/opt/main.py"], False),
        (["{python}", "missing.py"], False),
        (["{python}", "{channel_dir}/main.py"], False),
        (["{python}", "-c", "print(1)", "main.py"], False),
        (["{python}", "-m", "http.server"], False),
        (["{python}", ".git/hidden.py"], False),
        (["{python}"], False),
        (["sh", "-c", "run.sh"], False),
        (["/opt/python3", "main.py"], False),
        (["env", "main.py"], False),
    ],
)
def test_the_entry_stays_in_its_folder(review, entry, passes):
    findings = review({"main.py": "", "run.sh": "", ".git/hidden.py": ""}, entry=entry)
    assert ["the entry must" in finding for finding in findings] == ([] if passes else [True])


def test_the_entry_is_read_in_the_language_that_runs_it(review):
    assert "subprocess" in review({"notes.txt": "import subprocess"}, entry=["{python}", "notes.txt"])[0]


def test_links_and_pipes_are_found_and_never_opened(tmp_path):
    folder = write_extension(tmp_path)
    (folder / "loop").symlink_to(folder)
    (folder / "lost.py").symlink_to("nowhere")
    os.mkfifo(folder / "pipe.py")
    (tmp_path / "alias").symlink_to(folder)
    assert findings_in(folder) == [
        "loop: it is a symlink",
        "lost.py: it is a symlink",
        "pipe.py: it is a device, pipe or socket",
    ]
    assert "symlink" in findings_in(tmp_path / "alias")[0]


def test_too_many_files_are_refused_unread(review, monkeypatch):
    monkeypatch.setattr(folder_review, "MAX_FILES", 3)
    assert "too large" in review({f"{number}.py": "" for number in range(3)})[0]


def test_review_runs_nothing(review, tmp_path):
    mark = tmp_path / "ran"
    files = {"a.py": f"open('{mark}', 'w')", "a.sh": f"touch {mark}", "a.pl": f"BEGIN {{ open F, '>{mark}' }}"}
    assert (review(files, capabilities=ALL), mark.exists()) == ([], False)


@given(
    st.lists(st.sampled_from(["import json", "x = json", "def f(): pass", "import re as x", "# note", ""]), max_size=8),
    st.sampled_from(["import os as x\nx.fork()", "from os import fork\nfork()", "import os\nx = os\nx.fork"]),
    st.integers(0, 8),
)
def test_no_surrounding_code_hides_a_use(harmless, use, place):
    code = "\n".join([*harmless[:place], use, *harmless[place:]])
    assert {use.needs for use in read_python(code.encode(), "a.py").uses} == {("subprocess",)}


def test_the_shipped_example_passes_with_no_capability():
    assert (findings_in(EXAMPLES / "lab-results"), read_manifest(EXAMPLES / "lab-results").capabilities) == ([], [])


def test_a_manifest_may_have_a_bom_later_members_and_tunables_in_any_form(tmp_path):
    for tunables in ({"n": 1}, {"n": {"default": 1}}, [{"name": "n", "default": 1}]):
        path = write_extension(tmp_path, tunables=tunables, added_later=True, kind=" Sense") / "extension.json"
        path.write_text(json.dumps(json.loads(path.read_text()), indent=1), encoding="utf-8-sig", newline="\r\n")
        assert read_manifest(path.parent).tunables == {"n": 1}


@pytest.mark.parametrize(
    ("files", "members", "cause"),
    [
        ({}, {"api_version": 2}, "api_version"),
        ({}, {"capabilities": ["root"]}, "capabilities.0"),
        ({}, {"entry": "sh 'open"}, "entry"),
        ({"extension.json": "{,}"}, {}, "line 1"),
        ({"extension.json": "[" * 100_000}, {}, "not valid JSON"),
        ({"extension.json": " " * 300_000}, {}, "256 KiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_manifest_is_refused_with_its_cause(tmp_path, files, members, cause):
    with pytest.raises(ExtensionRefused, match=cause):
        read_manifest(write_extension(tmp_path, files, **members))
