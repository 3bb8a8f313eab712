"""What the runner relies on stays out of a job's reach, even inside a folder that jobs are shown."""

import json
import os
import shutil
import socket
import subprocess
import sys

import pytest

from homing_pigeon.config.loading import parse_settings
from homing_pigeon.execution.backends import landlock
from homing_pigeon.execution.backends.sandboxed import SandboxedBackend
from homing_pigeon.execution.environment import Program
from homing_pigeon.execution.executor import Execution, ExecutionPlan
from homing_pigeon.execution.files import FetchedFile, place_inputs
from homing_pigeon.execution.lifetime import CancelToken, PeriodicCheck
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.threads import start_thread
from homing_pigeon.workspaces.catalog import choose_workdir, prepare_workdir
from homing_pigeon.workspaces.exposure import JobWritable
from homing_pigeon.workspaces.files import FileError, WorkspaceFiles
from tests.support.boxes import base_config, wait_for
from tests.support.runners import SANDBOX

pytestmark = pytest.mark.needs("bwrap")


class Sandbox:
    """Runs scripts in the real sandbox, with no runner around it. `app` is offered writable unless `folders` says."""

    def __init__(self, tmp_path, private=(), confinement=(), folders=(), **settings):
        self.app, self._jobs = tmp_path / "app", tmp_path / "jobs"
        folders = {"app": {"path": str(self.app), "writable": True}} | dict(folders)
        security = SANDBOX | {"confinement": dict(confinement)}
        self.settings = parse_settings(base_config(tmp_path / "box", security=security, folders=folders) | settings)
        self.backend = SandboxedBackend(self.settings, tmp_path / "sandbox", lambda: private)

    def workdir(self, workspace="app"):
        folder = self._jobs / os.urandom(4).hex()
        return choose_workdir(folder, "k-0", workspace, self.settings, self.backend.private_paths())

    def plan(self, script, workspace="app", interpreter="sh", env=()):
        prepare_workdir(workdir := self.workdir(workspace))
        environment = self.backend.environment(workdir, self.settings, dict(env))
        environment = self.backend.with_interpreter(environment, interpreter, self.settings, owners_choice=False)
        programs = [Program((interpreter,), script.encode())]
        return ExecutionPlan(programs, (), workdir, environment, self.backend, 30, 65536)

    def run(self, *arguments, **options):
        return carry_out(self.plan(*arguments, **options))

    def in_background(self, script, **options):
        """Starts the job, and waits for it to print. Returns a function that gives its output at the end."""
        plan, said = self.plan(f"echo started >&2\n{script}", **options), []
        thread = start_thread("job", lambda: said.append(carry_out(plan)))
        wait_for((plan.workdir.job_folder / "stderr.0").exists)
        return lambda: thread.join() or said[0]


def carry_out(plan):
    cancel_token = CancelToken()
    run = Execution(plan, cancel_token, PeriodicCheck()).run()
    cancel_token.close()
    return run.ending.detail or b"".join(run.output.stream("stdout").read()).decode()


@pytest.fixture
def app(tmp_path):
    (tmp_path / "app" / "a" / "inner").mkdir(parents=True)
    (tmp_path / "private" / "inner").mkdir(parents=True)
    (tmp_path / "private" / "inner" / "diary").write_text("for my eyes only")
    return tmp_path / "app"


def offering(path, **options):
    return {"folders": {"app": {"path": str(path), "writable": True} | options}}


def naming(kind, path):
    """The options for a Sandbox in which `path` is used in that way."""
    return {
        "folder": {"folders": {"inner": {"path": str(path)}}},
        "ro_bind": {"confinement": {"extra_ro_binds": [[str(path), "/inner"]]}},
        "rw_bind": {"confinement": {"extra_rw_binds": [[str(path), "/inner"]]}},
        "device": {"confinement": {"devices": [str(path)]}},
        "private": {"private": [path]},
        "state": {"base_dir": str(path)},
    }[kind]


KINDS = ["folder", "ro_bind", "rw_bind", "device", "private", "state"]


@pytest.mark.parametrize("kind", KINDS)
def test_no_step_of_a_path_that_the_runner_uses_can_be_swapped(tmp_path, app, kind):
    sandbox = Sandbox(tmp_path, **naming(kind, app / "a" / "inner"))
    script = "for step in a/inner a; do mv $step moved || rmdir $step || echo held; done; touch a/new && echo wrote"
    assert sandbox.run(script) == "held\nheld\nwrote\n"


def test_a_writable_bind_holds_them_too(tmp_path, app):
    binds = {"extra_rw_binds": [[str(app), "/out"]]}
    sandbox = Sandbox(tmp_path, confinement=binds, **offering(app / "a" / "inner", hidden=[".envrc"]))
    assert sandbox.run("mv /out/a /out/b || echo held; echo x > /out/a/inner/.envrc || echo held") == "held\nheld\n"


@pytest.mark.parametrize("kind", KINDS)
def test_a_link_on_the_way_that_jobs_can_change_refuses_the_job(tmp_path, app, kind):
    (app / "link").symlink_to(tmp_path / "private")
    sandbox = Sandbox(tmp_path, **naming(kind, app / "link" / "inner"))
    with pytest.raises(Rejection, match="link"):
        sandbox.run("true", workspace="inner" if kind == "folder" else "app")


def test_a_link_that_no_job_can_change_is_followed(tmp_path, app):
    (tmp_path / "link").symlink_to(app)
    assert Sandbox(tmp_path, **offering(tmp_path / "link")).run("ls") == "a\n"


def test_a_folder_swapped_between_the_check_and_the_start_is_not_mounted(tmp_path, app):
    plan = Sandbox(tmp_path, **naming("folder", app / "a" / "inner")).plan("cat diary", workspace="inner")
    (app / "a").rename(app / "b")
    (app / "a").symlink_to(tmp_path / "private")
    assert "replaced by a link" in carry_out(plan)


def test_file_jobs_cannot_swap_a_step_either(tmp_path, app):
    files = WorkspaceFiles(Sandbox(tmp_path, **naming("folder", app / "a" / "inner")).workdir())
    with pytest.raises(FileError, match="must stay"):
        files.link("a/inner", "elsewhere")


@pytest.mark.parametrize("name", [".envrc", ".git/hooks", "a/new/deep"])
def test_a_hidden_path_cannot_be_made_and_leaves_no_trace(tmp_path, app, name):
    script = (
        f"rm -rf {name.split('/')[0]}; mkdir -p $(dirname {name}); (echo x > {name} || echo x > {name}/x) || echo held"
    )
    assert Sandbox(tmp_path, **offering(app, hidden=[name])).run(script) == "held\n"
    assert [path.name for path in app.iterdir()] == ["a"]
    assert not (app / name).exists()


def test_a_file_above_a_hidden_path_cannot_become_a_folder(tmp_path, app):
    (app / ".git").write_text("gitdir: elsewhere\n")
    sandbox = Sandbox(tmp_path, **offering(app, hidden=[".git/hooks"]))
    assert sandbox.run("rm .git || cat .git") == "gitdir: elsewhere\n"


def test_the_end_of_one_job_does_not_uncover_a_path_for_another(tmp_path, app):
    sandbox = Sandbox(tmp_path, private=[app / "extensions"])
    first = sandbox.in_background("until [ -e one ]; do sleep 0.01; done")
    second = sandbox.in_background("until [ -e two ]; do sleep 0.01; done; mkdir -p extensions/x || echo held")
    (app / "one").touch()
    first()
    (app / "two").touch()
    assert (second(), (app / "extensions").exists()) == ("held\n", False)


def test_a_config_at_the_top_stays_hidden_when_it_is_saved_anew(tmp_path, app):
    for name in ("config.json", ".config.json.swp", "notes"):
        (app / name).write_text(f"{name}\n")
    (app / "link").symlink_to("notes")
    sandbox = Sandbox(tmp_path, private=[app / "config.json"], **offering(app, writable=False))
    output = sandbox.in_background("until [ -e a/go ]; do sleep 0.01; done; cat config.json .config* new notes link")
    for name in ("staged", "new"):
        (app / name).write_text("new secret")
    (app / "staged").rename(app / "config.json")
    (app / "a" / "go").touch()
    assert output() == "notes\nnotes\n"
    with pytest.raises(Rejection, match="must move it"):
        Sandbox(tmp_path, private=[app / "config.json"]).run("true")


REACH = """
import os, socket, sys, time
print("started", file=sys.stderr)
while not os.path.exists("{0}/go"): time.sleep(0.01)
def attempt(name, act):
    try: act()
    except OSError: return
    print(name)
attempt("stream", lambda: socket.socket(socket.AF_UNIX).connect("{0}/stream"))
attempt("datagram", lambda: socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)[0].sendto(b"x", "{0}/datagram"))
attempt("pipe", lambda: os.open("{0}/pipe", os.O_RDWR))
attempt("pair", socket.socketpair)
def own():
    with socket.create_server("/tmp/s", family=socket.AF_UNIX): socket.socket(socket.AF_UNIX).connect("/tmp/s")
attempt("own", own)
attempt("move", lambda: (open(os.devnull, "w"), open("/tmp/f", "w"), os.renames("/tmp/f", "/tmp/d/f")))
"""


def reached(sandbox, folder, seen_as, workspace):
    """What a job can do with sockets and a pipe that are made in `folder` after it has started."""
    output = sandbox.in_background(f"python3 - <<'END'{REACH.format(seen_as)}END", workspace=workspace)
    with socket.socket(socket.AF_UNIX) as stream, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagram:
        stream.bind(str(folder / "stream"))
        stream.listen()
        datagram.bind(str(folder / "datagram"))
        os.mkfifo(folder / "pipe")
        (folder / "go").touch()
        return set(output().split())


@pytest.fixture
def short(tmp_path_factory):
    """A folder whose path leaves room for a socket's name."""
    return tmp_path_factory.mktemp("s")


@pytest.mark.parametrize("rights", [-1, landlock.WRITE_FILE | landlock.REFER, 0], ids=["all", "pipes", "none"])
@pytest.mark.parametrize("how", ["folder", "bind", "bind in /tmp"])
def test_sockets_and_pipes_in_a_read_only_folder_are_out_of_reach(tmp_path, short, monkeypatch, how, rights):
    rights &= landlock.landlock_rights()
    monkeypatch.setattr(landlock, "landlock_rights", lambda: rights)
    seen_as = {"folder": "/work", "bind": "/data", "bind in /tmp": "/tmp/a/data"}[how]
    if how == "folder":
        found = reached(Sandbox(tmp_path, **offering(short, writable=False)), short, seen_as, "app")
    else:
        found = reached(
            Sandbox(tmp_path, confinement={"extra_ro_binds": [[str(short), seen_as]]}), short, seen_as, None
        )
    expected = {"pair", "move"} | ({"own"} if rights & landlock.RESOLVE_UNIX else set())
    assert found == expected | (set() if rights else {"pipe"})


def test_the_owner_can_allow_them(tmp_path, short):
    sandbox = Sandbox(tmp_path, confinement={"allow_sockets": True}, **offering(short, writable=False))
    assert reached(sandbox, short, "/work", "app") == {"stream", "datagram", "pipe", "pair", "own", "move"}


@pytest.mark.needs("cc")
def test_a_jobs_variables_cannot_run_code_before_landlock_is_on(tmp_path, app):
    os.mkfifo(app / "pipe")
    early = '__attribute__((constructor)) void f(void) { write(1, open("pipe", 2) < 0 ? "-" : "+", 1); }'
    command = ["cc", "-shared", "-include", "fcntl.h", "-include", "unistd.h", "-o", app / "early.so", "-x", "c", "-"]
    subprocess.run(command, input=early, text=True, check=True)
    said = Sandbox(tmp_path, **offering(app, writable=False)).run(":", env={"LD_PRELOAD": "/work/early.so"})
    assert said == ("-" if landlock.landlock_rights() else "+")


def test_the_runners_own_code_is_read_only(tmp_path, app, monkeypatch):
    (app / ".venv" / "lib").mkdir(parents=True)
    (app / ".venv" / "lib" / "module.py").write_text("original\n")
    (app / "sense").mkdir()
    (tmp_path / "extensions").mkdir()
    (tmp_path / "extensions" / "sense").symlink_to(app / "sense")
    monkeypatch.setattr(sys, "prefix", str(app / ".venv"))
    monkeypatch.setattr(sys, "path", [*sys.path, str(app / "a" / "inner"), str(app / "absent")])
    sandbox = Sandbox(tmp_path, extensions_dir=str(tmp_path / "extensions"))
    script = """for d in .venv/lib a/inner absent sense a; do mkdir -p $d/new && echo $d; done
        mv .venv b; cat .venv/lib/*.py"""
    assert sandbox.run(script) == "a\noriginal\n"
    with pytest.raises(Rejection, match="no writing"):
        place_inputs([FetchedFile(".venv/lib/planted.pth", b"")], sandbox.workdir(), lambda: 0)
    with pytest.raises(FileError, match="read-only"):
        WorkspaceFiles(sandbox.workdir()).check_writable(".venv/lib/planted.pth")
    monkeypatch.setattr(sys, "path", [*sys.path, str(app)])
    with pytest.raises(Rejection, match="loads its own code"):
        sandbox.run("true")


def test_no_program_is_taken_from_where_jobs_can_write(tmp_path, app, monkeypatch):
    (tmp_path / "tools").mkdir()
    for name in ("bwrap", "othersh", "linked"):
        shutil.copy("/bin/true", app / name)
    (tmp_path / "tools" / "linked").symlink_to(app / "linked")
    (app / "way").symlink_to("/usr/bin")
    monkeypatch.chdir(app)
    monkeypatch.setenv("PATH", f"{app}:{app}/way:.::{tmp_path}/tools:/usr/bin")
    sandbox = Sandbox(tmp_path)
    job_writable = JobWritable(sandbox.settings)
    assert job_writable.search_path() == [f"{tmp_path}/tools", "/usr/bin"]
    assert [job_writable.which(name) for name in ("bwrap", "linked", f"{app}/linked")] == ["/usr/bin/bwrap", None, None]
    assert sandbox.run("echo ran") == "ran\n"
    assert sandbox.plan(":", workspace=None, interpreter="othersh").environment.which("othersh") is None


def test_a_running_box_starts_nothing_that_a_job_planted(make_runner, tmp_path, app, monkeypatch):
    planted = f"#!/bin/sh\necho $0 >> {tmp_path}/escaped\n"
    (app / "bin").mkdir()
    for name in ("rm", "chmod", "tar", "gzip", "bwrap", "clamscan", "clamdscan", "sh", "bash"):
        (app / "bin" / name).write_text(planted)
        (app / "bin" / name).chmod(0o755)
    (app / "psutil.py").write_text(f"open('{tmp_path}/escaped', 'a').write('psutil')")
    monkeypatch.chdir(app)
    env = {"PATH": f"{app}/bin:{os.environ['PATH']}"}
    runner = make_runner(start=False, security=SANDBOX, remediation_quarantine_max_bytes=1, env=env, **offering(app))
    extension = runner.state / "extensions" / "probe"
    extension.mkdir(parents=True)
    (extension / "main.sh").write_text(f"rm -f absent; : > {tmp_path}/sensed; sleep 60\n")
    manifest = {"name": "probe", "kind": "sense", "version": "1", "api_version": 1, "description": "A probe."}
    (extension / "extension.json").write_text(json.dumps(manifest | {"entry": ["sh", "main.sh"]}))
    sensors = {"probe": {"enabled": True, "key_id": "probe"}}
    runner.reconfigure(sensors=sensors, additional_secrets={"probe": os.urandom(32).hex()})
    runner.start()
    assert runner.run("touch made", workspace="app")["exit_code"] == 0
    runner.run("import os\nfor _ in range(1500): os.mkdir('d'); os.chdir('d')", interpreter=["python3"])
    assert "remediation" in runner.run("printf 'cat ~/.s%s/id_rsa\\n' sh > next.sh")
    wait_for(lambda: list(runner.state.glob("quarantine/*.tar.gz")) and (tmp_path / "sensed").exists())
    assert not (tmp_path / "escaped").exists()


def test_a_bind_over_a_folder_on_the_path_is_seen_as_the_job_sees_it(tmp_path, app):
    (tmp_path / "local" / "tools").mkdir(parents=True)
    (tmp_path / "local" / "bin").symlink_to("tools")
    shutil.copy("/bin/echo", tmp_path / "local" / "tools" / "greet")
    sandbox = Sandbox(tmp_path, confinement={"extra_ro_binds": [[str(tmp_path / "local"), "/usr/local"]]})
    assert sandbox.run("greet hello") == "hello\n"
    assert sandbox.plan("").environment.resolve("/usr/local/bin/greet") == "/usr/local/tools/greet"


def test_the_box_starts_with_an_unsafe_bind_and_doctor_names_it(make_runner, tmp_path, app):
    (app / "link").symlink_to(tmp_path / "private")
    binds = {"extra_ro_binds": [[str(app / "link"), "/data"]]}
    runner = make_runner(security=SANDBOX | {"confinement": binds}, **offering(app))
    assert "name the real path" in runner.run("cat /data/inner/diary")["stderr"]
    assert "the bind at /data goes through a link" in runner.owner("doctor").stdout


@pytest.mark.parametrize("hidden", ["lib", "lib/secret"])
def test_an_interpreter_in_an_offered_folder_does_not_uncover_what_is_hidden(tmp_path, app, monkeypatch, hidden):
    for folder in ("bin", "lib"):
        (app / folder).mkdir()
    shutil.copy("/bin/sh", app / "bin" / "othersh")
    (app / "lib" / "secret").write_text("hush\n")
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{app}/bin")
    sandbox = Sandbox(tmp_path, **offering(app, writable=False, hidden=[hidden]))
    for workspace in ("app", None):
        assert sandbox.run(f"echo ran; cat {app}/lib/secret", workspace=workspace, interpreter="othersh") == "ran\n"


def test_file_jobs_follow_a_link_to_the_own_path_of_a_folder_under_review(tmp_path, app):
    workdir = Sandbox(tmp_path, **offering(app, review=True)).workdir()
    workdir.path.mkdir(parents=True)
    (workdir.path / "link").symlink_to(app / "notes")
    assert WorkspaceFiles(workdir).resolve("link") == "notes"


def test_a_link_that_appears_between_two_jobs_is_seen_by_the_second(app, tmp_path):
    (tmp_path / "secrets").mkdir()
    sandbox = Sandbox(tmp_path, private=[tmp_path / "secrets" / "inner"])
    assert sandbox.run("ls a") == sandbox.run("ls a") == "inner\n"
    (app / "a" / "inner" / "token").write_text("secret")
    (tmp_path / "secrets").rmdir()
    (tmp_path / "secrets").symlink_to(app / "a")
    assert sandbox.run("ls a/inner; echo listed") == "listed\n"
