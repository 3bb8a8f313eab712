"""The image under real podman, started with the line that docs/appliance.md gives."""

import json
import os
import re
import secrets
import shlex
import shutil
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.request import urlopen

import psutil
import pytest

from homing_pigeon import __version__
from homing_pigeon.config.file import write_config
from homing_pigeon.config.secrets import new_secret
from homing_pigeon.sender import Client
from tests.support.boxes import wait_for
from tests.support.images import CHECKOUT, PROGRAMS, appliance_image, build_flags, podman, podman_env
from tests.support.mail import NEEDS_DOVECOT, PASSWORD
from tests.support.metrics import total
from tests.support.runners import free_port

pytestmark = [pytest.mark.slow_image, pytest.mark.needs(*PROGRAMS), *NEEDS_DOVECOT, pytest.mark.timeout(900)]

MANUAL = (CHECKOUT / "docs/appliance.md").read_text()
RUN_LINE = re.search(r"^podman run --detach (.*?) homing-pigeon$", MANUAL, re.M | re.S)[1].replace("\\\n", "")
UNMASK = "--security-opt 'unmask=/proc/*'"
ONCE = ("run", "--rm", "--network=none", "--no-healthcheck", "--read-only")


class Appliance:
    """The manual's container, with its own names, pointed at the test's mail server."""

    def __init__(self, mail, folder, cleanup, podman=podman):
        self.name, self.port, self.secret = f"pigeon-test-{secrets.token_hex(4)}", free_port(), new_secret()
        self.mail, self.podman = mail, podman
        for name, value in {"signing": self.secret, "mailbox": PASSWORD}.items():
            podman("secret", "create", f"{self.name}-{name}", "-", stdin=value + "\n")
        cleanup.callback(podman, "secret", "rm", f"{self.name}-signing", f"{self.name}-mailbox")
        cleanup.callback(podman, "volume", "rm", "--force", f"{self.name}-state", f"{self.name}-config", check=False)
        cleanup.callback(self.remove)
        cleanup.callback(lambda: print(self.log))
        write_config(folder / "sender.json", mail.settings | {"shared_secret": self.secret})
        self.client = cleanup.enter_context(closing(Client.from_config(folder / "sender.json")))

    def start(self, *flags, line=RUN_LINE, image=None):
        line = re.sub(r"\bpigeon(?=-)|(?<=--name )pigeon", self.name, line).replace("you@gmail.com", self.mail.address)
        settings = {name: value for name, value in self.mail.settings.items() if name.endswith(("_host", "_port"))}
        self.podman(
            *("run", "--detach", *shlex.split(line), "--network=host", "--log-driver=k8s-file"),
            *(f"--env=PIGEON_{name.upper()}={value}" for name, value in settings.items()),
            f"--env=PIGEON_METRICS__PORT={self.port}",
            *(f"--volume={self.mail.ca_file}:/run/ca.pem:ro", "--env=SSL_CERT_FILE=/run/ca.pem"),
            *(*flags, image or appliance_image()),
        )
        return self

    def remove(self):
        self.podman("rm", "--force", "--time=0", "--ignore", self.name)

    def run(self, script, **members):
        return self.client.wait(self.client.submit(script, **members), timeout=120).members

    def pigeon(self, *words):
        return self.podman("exec", self.name, "pigeon", *words).stdout

    def is_healthy(self):
        return self.podman("healthcheck", "run", self.name, check=False).returncode == 0

    @property
    def log(self):
        logs = self.podman("logs", self.name, check=False)
        return logs.stdout + logs.stderr

    @property
    def state(self):
        return json.loads(self.podman("inspect", self.name).stdout)[0]["State"]

    @property
    def processes(self):
        init = psutil.Process(self.state["Pid"])
        return [init, *init.children(recursive=True)]

    @property
    def metrics(self):
        with urlopen(f"http://127.0.0.1:{self.port}/metrics", timeout=30) as answer:
            return answer.read().decode()


@pytest.fixture
def box(mail, tmp_path):
    with ExitStack() as cleanup:
        yield Appliance(mail, tmp_path, cleanup)


def test_a_mailed_job_runs_sandboxed_with_the_tools_that_jobs_need(box):
    box.start()
    tools = "bash -c true && git init -q && curl -V >/dev/null && python3 -m venv v && v/bin/pip -V >/dev/null"
    result = box.run(f"{tools} && pip -V >/dev/null && echo $((6 * 7))")
    assert (result["exit_code"], result["stdout"], result["view"]) == (0, "42\n", "redacted"), result
    assert box.is_healthy()

    # Through exit codes, so that redaction cannot make a leak look like a refusal.
    for path in (f"/run/{box.name}-signing", "/var/lib/pigeon/pigeon.db"):
        podman("exec", box.name, "test", "-r", path)
        assert box.run(f"test -e {path}")["exit_code"] == 1
    for trace in ("[P]IGEON_SHARED_SECRET", "[/]opt/pigeon"):
        search = f"cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null | grep -qa '{trace}'"
        podman("exec", box.name, "sh", "-c", search)
        assert box.run(search)["exit_code"] == 1
    assert box.run(f"curl -s http://127.0.0.1:{box.port}/metrics")["exit_code"] == 7  # nothing to connect to

    init, runner, *_spare_sandbox = box.processes
    assert (init.name(), init.uids().real, runner.uids().real) == ("tini", 10001, 10001)
    waiting = [each.laddr for each in runner.net_connections() + init.net_connections() if not each.raddr]
    assert waiting == [("127.0.0.1", box.port)]
    assert total(box.metrics, "pigeon_jobs_total", outcome="ok") == 1
    assert "rpds" not in Path(f"/proc/{runner.pid}/maps").read_text()  # the gateway's libraries would load it
    assert box.secret not in box.log and PASSWORD not in box.log


def test_it_stops_cleanly_and_no_restart_on_the_same_volume_repeats_a_job(box):
    box.start()
    box.run("echo finished >>runs", workspace="w")
    cut_short = box.client.submit("echo cut-short >>runs; exec sleep 600", workspace="w")
    wait_for(lambda: any(process.name() == "sleep" for process in box.processes), "the job")
    box.remove()
    with box.mail.imap() as mailbox:
        mailbox.remove_flags(mailbox.search(), [r"\Seen"])
        mailbox.copy(mailbox.search(), "INBOX")  # every job arrives once more

    box.start()
    assert box.client.wait(cut_short, timeout=120).members["interrupted"]
    assert box.run("cat runs", workspace="w")["stdout"] == "finished\ncut-short\n"

    last = box.client.submit("sleep 2; echo done")
    wait_for(lambda: total(box.metrics, "pigeon_jobs_running"), "the last job")
    podman("stop", box.name)
    assert box.state["ExitCode"] == 0
    assert box.client.wait(last, timeout=30).members["stdout"] == "done\n"


def test_it_serves_200_jobs_in_200_mb_and_outlives_one_that_wants_more(box):
    box.start("--memory=200m", "--memory-swap=200m")
    jobs = [box.client.submit(f"echo {number}") for number in range(200)]
    results = [box.client.wait(job, timeout=300).members for job in jobs]
    assert [result["stdout"] for result in results] == [f"{number}\n" for number in range(200)]
    assert box.run("b'x' * 400_000_000", interpreter=["python3"])["signal"] == 9
    assert total(box.metrics, "pigeon_jobs_total", outcome="ok") == 200  # which a restart would have reset
    assert box.is_healthy()


def test_a_key_can_be_added_and_a_bad_config_stops_the_runner_until_it_is_mended(box):
    box.start()
    wait_for(box.is_healthy, "the start", 120)
    assert box.pigeon("config", "get", "workers") == "2\n"
    key = json.loads(box.pigeon("key", "add", "web", "--json"))["secret"]
    podman("exec", box.name, "sed", "-i", "s/workers/wrokers/", "/etc/pigeon/config.json")

    podman("stop", box.name)  # and then what podman-restart.service runs at boot, for this container alone
    podman("start", "--all", "--filter=restart-policy=always", f"--filter=name={box.name}")
    wait_for(lambda: "stopped until" in box.log, "the refusal", 120)
    assert not box.is_healthy() and "Paused" in box.pigeon("pause")
    box.pigeon("config", "unset", "wrokers")
    wait_for(box.is_healthy, "the runner", 120)
    box.pigeon("resume")
    with Client.from_settings(box.mail.settings | {"additional_secrets": {"web": key}}) as web:
        assert web.run("echo heard").stdout == "heard\n"
    assert "wrokers: not a setting" in box.log and box.log.count("stopped until") == 1


def test_the_full_image_gives_jobs_the_everyday_tools(box):
    box.start(image=appliance_image(tools=True))
    script = """
        echo 'int main(void) { return 0; }' >a.c; make -s a; ./a
        sed s/0/1/ a.c | diff -u a.c - | patch -s a.c; rg -q 'return 1' a.c
        python3 -m zipfile -c a.zip a.c; unzip -tq a.zip >/dev/null
        ssh -TG box >/dev/null; npm init -y >/dev/null
        node -p 'JSON.stringify([40, 2])' | jq add
    """
    result = box.run(script, interpreter=["sh", "-e"])
    assert (result["exit_code"], result["stdout"]) == (0, "42\n"), result
    assert not podman(*ONCE, appliance_image(tools=True), "find", "/usr", "-perm", "/6000", "-type", "f").stdout


@pytest.mark.timeout(2400)
def test_it_works_on_a_debian_13_base(box, tmp_path):
    (fly := tmp_path / "fly").mkdir()
    (fly / "api").touch()  # where a Fly machine has a socket that needs no token
    box.start(f"--volume={fly}:/.fly:ro", image=appliance_image(suite="trixie"))
    script = "python3 -m venv v && v/bin/pip -V >/dev/null && git init -q && . /etc/os-release && echo $VERSION_ID"
    assert box.run(script)["stdout"] == "13\n"
    for path in (f"/run/{box.name}-signing", "/var/lib/pigeon/pigeon.db", "/.fly/api"):
        podman("exec", box.name, "test", "-r", path)
        assert box.run(f"test -e {path}")["exit_code"] == 1
    assert box.is_healthy()
    podman("exec", box.name, "pip", "--no-cache-dir", "--python", "/opt/pigeon/bin/python", "check")
    podman("exec", box.name, "pigeon", "gateway", "run", "--help")


def test_without_the_unmask_flag_it_names_it_and_takes_no_job(box):
    box.client.submit("true")
    box.start(line=RUN_LINE.replace(UNMASK, "").replace("--restart=always", ""))
    assert podman("wait", box.name).stdout.strip() == "69"
    assert UNMASK in box.log
    with box.mail.imap() as mailbox:
        assert len(mailbox.search()) == len(mailbox.search("UNSEEN")) == 1


def test_with_no_settings_it_says_what_is_missing():
    done = podman(*ONCE, appliance_image(), check=False)
    assert done.returncode == 78
    for advice in ("PIGEON_SHARED_SECRET_FILE", "PIGEON_MAILBOX_USER", "/etc/pigeon/config.json"):
        assert advice in done.stdout + done.stderr
    assert "Traceback" not in done.stderr


def test_a_mounted_config_is_laid_over_the_hosted_profile(tmp_path):
    config = tmp_path / "config.json"
    write_config(config, {"shared_secret": new_secret(), "transports": ["file"], "judge": "enforce"})
    os.chown(config, 10001, 10001)
    mount = f"--volume={config}:/etc/pigeon/config.json:ro"
    text = podman(*ONCE, mount, appliance_image(), "pigeon", "posture").stdout
    for words in ("Profile: hosted", "judge: config file", "Metrics are served on 127.0.0.1:9464."):
        assert words in text


def test_init_fills_a_config_volume_that_a_runner_then_uses(box):
    volume = f"--volume={box.name}-state:/etc/pigeon"
    start = (*ONCE, volume, *shlex.split(UNMASK), appliance_image(), "pigeon")
    podman(*start, "init", "--transport=file")
    podman(*start, "run", "--once")
    assert "shared_secret: config file" in podman(*start, "posture").stdout


def test_started_as_root_it_takes_over_the_volume_and_drops_root(tmp_path):
    (tmp_path / "lost+found").mkdir()
    report = "id -u; id -G; grep CapEff /proc/self/status; touch /var/lib/pigeon/lost+found/mine"
    done = podman(*ONCE, "--user=0", f"--volume={tmp_path}:/var/lib/pigeon", appliance_image(), "sh", "-c", report)
    assert done.stdout.split() == ["10001", "10001", "CapEff:", "0" * 16]


def test_root_that_cannot_be_dropped_runs_nothing():
    done = podman(*ONCE, "--user=0", "--cap-drop=all", appliance_image(), "echo", "ran", check=False)
    assert (done.returncode, done.stdout, "without --user" in done.stderr) == (77, "", True)


def test_it_has_labels_and_bytecode_and_nothing_that_it_should_not():
    labels = json.loads(podman("image", "inspect", appliance_image()).stdout)[0]["Labels"]
    assert labels["org.opencontainers.image.version"] == __version__
    unwanted = """
        for program in cc gcc make node ssh pigeon-deploy; do command -v $program; done
        find /usr /opt -perm /6000 -type f -o -name 'pigeon?deploy' -o -name pyinfra -o -name hatchling
        for source in $(find /opt/pigeon/lib/*/*/homing_pigeon -name '*.py'); do
            ls "${source%/*}/__pycache__/$(basename $source .py)".*.pyc >/dev/null
        done
        dpkg --compare-versions "$(bwrap --version | cut -d ' ' -f 2)" ge 0.11 || echo bubblewrap is too old
        pip --no-cache-dir --python /opt/pigeon/bin/python check >/dev/null
    """
    done = podman(*ONCE, appliance_image(), "sh", "-c", unwanted)
    assert done.stdout + done.stderr == ""


def test_a_job_can_use_a_tool_that_was_added_as_the_manual_shows(box, tmp_path):
    recipe = re.search(r"```dockerfile\n(.*?)```", MANUAL, re.S)[1]
    (context := tmp_path / "context").mkdir()
    (context / "Containerfile").write_text(recipe.replace("homing-pigeon", appliance_image()))
    image = f"localhost/{box.name}"
    podman("build", *build_flags(), "--format=docker", "--tag", image, context)
    try:
        assert box.start(image=image).run("echo 1 + 2 | bc")["stdout"] == "3\n"
    finally:
        podman("rmi", "--force", "--no-prune", image)


@pytest.fixture
def rootless_podman():
    """podman as `nobody`. Its subordinate ids are granted in a private mount namespace, not on the machine."""
    home = Path(tempfile.mkdtemp(prefix="pigeon-rootless-"))
    (home / "ids").write_text("nobody:300000:65536\n")
    shutil.copy(podman_env()["CONTAINERS_CONF"], home / "containers.conf")
    shutil.chown(home, "nobody", "nogroup")
    env = {"HOME": home, "XDG_RUNTIME_DIR": home, "CONTAINERS_CONF": home / "containers.conf", "PATH": os.defpath}
    become = (
        "mount --bind ids /etc/subuid && mount --bind ids /etc/subgid &&"
        ' exec setpriv --reuid=nobody --regid=nogroup --clear-groups "$@"'
    )

    def run(*words, **options):
        return podman(*words, **options, through=["unshare", "--mount", "sh", "-c", become, "-"], env=env, cwd=home)

    podman("save", "--output", home / "image.tar", appliance_image())
    run("load", "--input", home / "image.tar")
    yield run
    run("system", "migrate")  # ends the process that holds its user namespace
    shutil.rmtree(home)


@pytest.mark.needs("newuidmap")
def test_the_same_line_works_rootless(rootless_podman, mail, tmp_path):
    with ExitStack() as cleanup:
        box = Appliance(mail, tmp_path, cleanup, rootless_podman).start()
        assert box.run(f"test ! -e /run/{box.name}-signing && echo sandboxed")["stdout"] == "sandboxed\n"
        assert {process.uids().real for process in box.processes} == {300_000 + 10_000}
