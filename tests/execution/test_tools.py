"""What works in a terminal works in a job. Every tool here is the real one."""

import hashlib
import os
import subprocess
import sys

import pytest

from homing_pigeon.config.secrets import new_secret
from homing_pigeon.sender import Client, inline_file
from tests.support.boxes import wait_for
from tests.support.runners import SANDBOX, Runner
from tests.support.web import Site

pytestmark = pytest.mark.needs("bwrap", "git")

GIT = "git -c user.name=test -c user.email=test@example.invalid"
OWN_SERVER = """
import http.server, os, threading, urllib.request
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
for host in ("localhost", "127.0.0.1"):
    print(urllib.request.urlopen(f"http://{host}:{server.server_port}/").status)
try: os.wait()
except ChildProcessError: print("no child")
"""
NODE = """
const show = (text) => console.log(text);
const get = (url) => new Promise((done) => require(url.split(":")[0]).get(url, (answer) => answer.on("data", done)));
const own = require("http").createServer((_, answer) => answer.end("own")).listen(0, "127.0.0.1", async () => {
  for (const url of [...process.argv.slice(2), `http://127.0.0.1:${own.address().port}/`]) {
    show(`${await (await fetch(url)).text()} ${await get(url)}`);
  }
  await fetch("https://unlisted.invalid/").catch(() => show("refused"));
  process.exit();
});
"""
JAVA = """
import java.net.*; import java.net.http.*;
class Get { public static void main(String[] urls) throws Exception {
  var request = HttpRequest.newBuilder(URI.create(urls[0])).build();
  System.out.println(HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString()).body());
  System.out.println(new String(URI.create(urls[0]).toURL().openStream().readAllBytes()));
  try { URI.create("https://unlisted.invalid/").toURL().openStream(); } catch (java.io.IOException refused) {}
}}"""
OVERFLOW = "#include <stdlib.h>\nint main(int n, char **_) { char *p = malloc(1); p[n - 1] = 0; free(p); }\n"


def sh(script, folder):
    subprocess.run(script, shell=True, cwd=folder, check=True)


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    """Offers the repository `app`, and `branch`, a worktree of another. The key `online` may reach two sites."""
    top = tmp_path_factory.mktemp("tools")
    for name in ("app", "upstream"):
        sh(f"git init -q {name} && cd {name} && {GIT} commit -qm first --allow-empty", top)
    sh("git -C app worktree add -q trees/fix && git -C upstream worktree add -q ../branch", top)
    sh(f"{sys.executable} -m venv --without-pip app/.venv", top)
    (tool := top / "app/.venv/bin/tool").write_text(f"#!{top}/app/.venv/bin/python\nimport sys; print(sys.prefix)")
    tool.chmod(0o755)
    (top / "npmrc").write_text("fund=false\n")
    folders = {name: {"path": str(top / name), "writable": True} for name in ("app", "branch")}
    folders["readable"] = {"path": str(top / "app")}
    with Site({"/": b"plain"}) as plain, Site({"/": b"secure"}, top / "ca") as secure:
        policies = {
            "online": {"allowed_hosts": [f"127.0.0.1:{plain.port}", f"localhost:{secure.port}"]},
            "packages": {"allowed_hosts": ["packages.invalid"]},
            "other": {},
        }
        running = Runner(
            top / "box",
            security=SANDBOX | {"confinement": {"extra_ro_binds": [[str(top / "npmrc"), "/etc/npmrc"]]}},
            folders=folders,
            key_policies=policies,
            additional_secrets={name: new_secret() for name in policies},
            recipes={"home": "ls -A ~"},
            max_workspace_bytes=2_000_000,
        )
        running.top, running.plain, running.secure = top, plain, secure
        yield running.start()
        running.stop()


def run_as(runner, key, script, **members):
    with Client.from_config(runner.config_file, key_id=key) as client:
        return client.wait(client.submit(script, **members), 90).members


@pytest.mark.parametrize("key", ["other", "packages", "online"])
def test_a_job_reaches_its_own_server(runner, key):
    result = run_as(runner, key, OWN_SERVER, interpreter=["python3"])
    assert (result["stdout"], "refused_hosts" in result) == ("200\n200\nno child\n", False), result


@pytest.mark.needs("node")
def test_node_uses_the_proxy(runner):
    urls = [f"{runner.plain.url}/", f"https://localhost:{runner.secure.port}/"]
    members = {"interpreter": ["node"], "files": [inline_file("ca", (runner.top / "ca").read_bytes())]}
    result = run_as(runner, "online", NODE, args=urls, env={"NODE_EXTRA_CA_CERTS": "ca"}, **members)
    assert result["stdout"] == "plain plain\nsecure secure\nown own\nrefused\n", result
    assert result["refused_hosts"] == ["unlisted.invalid"]
    assert run_as(runner, "packages", NODE, interpreter=["node"])["stdout"] == "own own\nrefused\n"


@pytest.mark.needs("javac")
def test_java_uses_the_proxy(runner):
    result = run_as(runner, "online", f"java Get.java {runner.plain.url}/", files=[inline_file("Get.java", JAVA)])
    assert (result["stdout"], result.get("refused_hosts")) == ("plain\nplain\n", ["unlisted.invalid"]), result


@pytest.mark.needs("mvn")
def test_maven_starts_and_uses_the_proxy(runner):
    mirror = f"<mirror><id>m</id><mirrorOf>*</mirrorOf><url>{runner.plain.url}/maven</url></mirror>"
    settings = inline_file("settings.xml", f"<settings><mirrors>{mirror}</mirrors></settings>")
    result = run_as(runner, "online", "mvn -B -s settings.xml org.example:absent:1:goal", files=[settings])
    assert "/maven/org/example/absent/1/absent-1.pom" in runner.plain.requests, result


def test_the_owner_can_bind_a_file_into_etc(runner):
    assert runner.run("cat /etc/npmrc")["stdout"] == "fund=false\n"


@pytest.mark.parametrize("workspace", ["app", "readable"])
def test_an_offered_folders_venv_and_worktree_work(runner, workspace):
    script = f".venv/bin/tool; git -C trees/fix log --format=%s; test /work -ef {runner.top}/app -a . -ef /work"
    result = runner.run(script, workspace=workspace)
    assert (result["stdout"], result["exit_code"]) == (f"{runner.top}/app/.venv\nfirst\n", 0), result


def test_a_worktree_that_a_job_makes_works_outside(runner):
    assert runner.run("git worktree add -q trees/new", workspace="app")["exit_code"] == 0
    sh("git status --short", runner.top / "app/trees/new")


@pytest.mark.needs_root
def test_git_accepts_a_folder_that_is_another_users(runner):
    sh(
        f"git init -q theirs && cd theirs && {GIT} commit -qm theirs --allow-empty && chown -R 4242 .",
        runner.top / "app",
    )
    assert runner.run("git -C theirs log --format=%s", workspace="app")["stdout"] == "theirs\n"


def test_a_repository_outside_the_folder_needs_the_owners_word(runner, make_runner):
    repository = runner.top / "upstream" / ".git"
    assert runner.run("git log", workspace="branch")["exit_code"] == 128
    assert f"add {repository} to" in runner.owner("doctor").stdout

    security = SANDBOX | {"confinement": {"extra_rw_binds": [str(repository)]}}
    allowed = make_runner(security=security, folders={"branch": runner.config["folders"]["branch"]})
    assert allowed.run("git commit -qm second --allow-empty", workspace="branch")["exit_code"] == 0
    allowed.run(f"echo gitdir: {runner.top}/app/.git/worktrees/fix > .git", workspace="branch")
    said = allowed.owner("doctor").stdout
    assert ("a job may have written" in said, f"{runner.top}/app" in said) == (True, False)


@pytest.mark.needs("gcc")
def test_address_sanitizer_runs_and_finds_an_overflow(runner):
    script = "gcc -fsanitize=address a.c && ./a.out && echo clean && ./a.out past the end"
    result = runner.run(script, files=[inline_file("a.c", OVERFLOW)])
    assert (result["stdout"], "heap-buffer-overflow" in result["stderr"]) == ("clean\n", True), result


@pytest.mark.needs("gcc")
def test_a_small_memory_limit_can_be_lifted_for_a_sanitizer_and_still_holds(make_runner):
    security = SANDBOX | {"confinement": {"max_memory_bytes": 100_000_000}}
    small, files = make_runner(security=security, remediation_sample_sec=0.1), [inline_file("a.c", OVERFLOW)]
    assert "ulimit -d" in small.run("gcc -fsanitize=address a.c && ./a.out", files=files, workspace="w")["hint"]
    assert small.run("ulimit -d unlimited; ./a.out", workspace="w")["exit_code"] == 0
    hog = "ulimit -d unlimited; python3 -c 'import time; kept = bytearray(130_000_000); time.sleep(30)'"
    assert "max_memory_bytes" in small.run(hog)["reason"]


@pytest.mark.parametrize("workspace", ["kept", "app"])
def test_home_lasts_for_one_key_in_one_workspace_and_never_reaches_a_recipe(runner, workspace):
    runner.run(
        "mkdir -p ~/.local/bin; cd ~/.local/bin; echo 'echo installed' > mine; chmod +x mine", workspace=workspace
    )
    steps = [{"name": "use", "run": "mine"}]
    assert runner.run(None, kind="runbook", steps=steps, workspace=workspace)["stdout"] == "installed\n"
    assert runner.run("ls -A ~", workspace="elsewhere")["stdout"] == ""
    assert run_as(runner, "other", "ls -A ~", workspace=workspace)["stdout"] == ""
    recipe = runner.run(None, kind="recipe", recipe="home", workspace=workspace)
    assert (recipe["exit_code"], recipe["stdout"]) == (0, "")


@pytest.mark.parametrize("workspace", ["fat", "readable"])
def test_home_counts_towards_the_quota(runner, workspace):
    assert "max_workspace_bytes" in runner.run("head -c 2100000 /dev/urandom > ~/f", workspace=workspace)["reason"]
    assert runner.run("rm ~/f", workspace=workspace)["exit_code"] == 0


def test_home_expires_and_is_not_given_to_a_key_that_has_since_been_pinned(make_runner, tmp_path):
    runner = make_runner(security=SANDBOX, folders={"app": {"path": str(tmp_path)}})
    runner.run("touch ~/.profile", workspace="app")
    runner.stop()
    pinned = {"allowed_script_sha384": [hashlib.sha384(b"ls -A ~").hexdigest()], "allowed_workspaces": ["app"]}
    runner.reconfigure(key_policies={"default": pinned})
    (kept,) = runner.state.glob("workspaces/*/app")
    result = runner.start().run("ls -A ~", workspace="app")
    assert (result["exit_code"], result["stdout"], (kept / "home/.profile").exists()) == (0, "", True)
    runner.stop()
    os.utime(kept, (0, 0))
    runner.start()
    wait_for(lambda: not kept.exists(), "the expiry")


@pytest.mark.needs("curl", "make")
@pytest.mark.parametrize(
    ("key", "script", "hint"),
    [
        ("other", "curl -sS https://packages.invalid/", "has no network"),
        ("other", "git clone https://packages.invalid/a", "has no network"),
        (
            "other",
            "#!/usr/bin/env python3\nimport socket; socket.getaddrinfo('packages.invalid', 80)",
            "has no network",
        ),
        ("packages", "curl -sS https://files.invalid/", "reach files.invalid. The owner could add"),
        ("packages", "curl -sS https://files.invalid/ | tail", "reach files.invalid. The owner could add"),
        ("packages", "curl -sS --noproxy '*' https://packages.invalid/", "only through the proxy"),
        ("other", "frobnicate; exit 3", "program frobnicate was not found"),
        ("other", "#!/usr/bin/env frobnicate", "program frobnicate was not found"),
        ("other", "printf 'a:\\n\\tfrobnicate' | make -f -", "program frobnicate was not found"),
        ("other", "python3 -c 'import subprocess; subprocess.run(\"frobnicate\")'", "program frobnicate was not found"),
        ("other", "cat absent", None),
        ("other", "frobnicate; curl -sS https://packages.invalid/; true", None),
    ],
)
def test_a_failed_job_is_told_what_the_owner_could_allow(runner, key, script, hint):
    result = run_as(runner, key, script, oracle_opinion="off")
    assert (hint in result["hint"]) if hint else ("hint" not in result), result


def test_a_hint_tells_nothing_that_the_view_withholds(runner):
    narrow = {"result_policy": {"view": "attested"}, "oracle_opinion": "off"}
    assert "hint" not in run_as(runner, "packages", "curl -sS https://files.invalid/", **narrow)
    result = runner.run("frob$((6 * 7))", **narrow)
    assert ("127" in result["hint"], "frob42" in str(result)) == (True, False)


def test_the_judge_follows_a_script_by_any_of_its_names(make_runner, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "harm.sh").write_text("rm -rf /etc\n")
    judged = make_runner(security=SANDBOX, judge="enforce", folders={"app": {"path": str(tmp_path), "writable": True}})
    judged.run("cp harm.sh ~", workspace="app")
    for name in ("../harm.sh", "/work/harm.sh", f"{tmp_path}/harm.sh", "~/harm.sh"):
        result = judged.run(f"[ -e absent ] && sh {name}", workspace="app", cwd="sub")  # so it could never run
        assert "would wipe /etc" in result["stderr"], name
