"""Secrets that a job can use and never see, with real tools in the sandbox and servers on loopback."""

import base64
import json
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from homing_pigeon.config.loading import InvalidSettings, parse_settings
from homing_pigeon.config.secrets import new_secret
from homing_pigeon.execution.network.variables import placeholder
from homing_pigeon.sender import Client
from tests.support.boxes import base_config, wait_for
from tests.support.echo_site import ADDRESS, EchoSite
from tests.support.runners import SANDBOX, Runner, free_port

pytestmark = pytest.mark.needs("bwrap", "curl")

VALUE = "quiet/River+81=lantern"
BEARER, UNFILLED = f"Bearer {VALUE}", f"Bearer {placeholder('TOKEN')}"
MASKED = f"<Bearer {'*' * len(VALUE)}>\n"
CURL = 'curl -sS -m 20 -H "Authorization: Bearer $TOKEN"'


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secrets")
    ca_file, value_file = folder / "ca.pem", folder / "offered" / "token"
    value_file.parent.mkdir()
    value_file.write_text(f"\ufeff{VALUE}\r\n")
    with ExitStack() as stack:
        sites = {
            "home": EchoSite(ca_file, folder, VALUE),
            "other": EchoSite(ca_file),
            "plain": EchoSite(),
            "untrusted": EchoSite(folder / "unknown-ca.pem"),
            "misnamed": EchoSite(ca_file, certified="another.test"),
        }
        hosts = [stack.enter_context(site).host for name, site in sites.items() if name != "other"]
        stack.enter_context(sites["other"])
        runner = Runner(
            folder / "box",
            env={"SSL_CERT_FILE": str(ca_file)},
            security=SANDBOX | {"confinement": {"allowed_hosts": [ADDRESS]}},
            folders={"offered": {"path": str(value_file.parent)}},
            job_secrets={
                "TOKEN": {"value_file": str(value_file), "hosts": hosts},
                "SPARE": {"value": "a spare secret", "hosts": ["unlisted.invalid"]},
            },
            additional_secrets={"other": new_secret()},
            key_policies={"default": {"allowed_secrets": ["TOKEN", "SPARE"], "max_services": 1}},
        )
        stack.callback(runner.stop)
        yield SimpleNamespace(runner=runner.start(), folder=folder, value_file=value_file, sites=sites, **sites)


@pytest.fixture
def box(shared):
    for site in shared.sites.values():
        site.seen.clear()
    config = dict(shared.runner.config)
    yield shared
    shared.runner.config = config
    shared.runner.reconfigure()
    assert VALUE not in shared.runner.log


def output(box, script, **members):
    result = box.runner.run(script, **members)
    assert (result["exit_code"], result["stderr"]) == (0, ""), result
    return result["stdout"]


def trusting_all(box):
    """Members that let `--cacert ca` verify the servers' own certificates."""
    return {"files": [{"name": "ca", "content_b64": base64.b64encode((box.folder / "ca.pem").read_bytes()).decode()}]}


PYTHON = """python3 - <<'END'
import os, urllib.request
request = urllib.request.Request("SITE", headers={"Authorization": "Bearer " + os.environ["TOKEN"]})
print(urllib.request.urlopen(request).read().decode(), end="")
END"""
JAVA = """cat > Get.java <<'END'
public class Get { public static void main(String[] a) throws Exception {
    var connection = java.net.URI.create("SITE").toURL().openConnection();
    connection.setRequestProperty("Authorization", "Bearer " + System.getenv("TOKEN"));
    connection.getInputStream().transferTo(System.out);
} }
END
java -Dhttp.nonProxyHosts= Get.java 2> errors || cat errors"""
NODE_HEADERS = "{headers: {Authorization: `Bearer ${process.env.TOKEN}`}}"
CLIENTS = {
    "curl": f"{CURL} SITE",
    "python3": PYTHON,
    "wget": 'wget -qO- --header "Authorization: Bearer $TOKEN" SITE',
    "java": JAVA,
    "node": f"""node -e 'fetch("SITE", {NODE_HEADERS}).then(r => r.text()).then(t => process.stdout.write(t))'""",
    "node https": f"""node -e 'require("https").get("SITE", {NODE_HEADERS}, r => r.pipe(process.stdout))'""",
}


@pytest.mark.parametrize("client", [pytest.param(name, marks=pytest.mark.needs(name.split()[0])) for name in CLIENTS])
def test_host_gets_the_value_and_the_job_does_not(box, client):
    assert output(box, CLIENTS[client].replace("SITE", box.home.url)) == MASKED
    assert box.home.credentials == [BEARER]


@pytest.mark.needs("git")
def test_git_clones_and_a_later_job_pushes_with_the_remote_that_it_stored(box):
    subprocess.run(["git", "init", "-q", "--bare", "-b", "main", box.folder / "app.git"], check=True)
    output(box, f"git clone -q https://job:$TOKEN@{box.home.host}/app.git 2>&1", workspace="git")
    push = "head -c 2000000 /dev/urandom > big; git add big; git commit -qm pushed; git push -q origin HEAD:main"
    output(box, push, workspace="git", cwd="app")
    clone = f"git clone -q https://job:$TOKEN@{box.home.host}/app.git && wc -c < app/big"
    assert output(box, clone) == "2000000\n"
    assert not [file for file in box.runner.state.rglob("*") if file.is_file() and VALUE.encode() in file.read_bytes()]


def test_basic_credentials_are_filled_and_their_echo_is_masked_whole(box):
    sent = base64.b64encode(f"me:{VALUE}".encode()).decode()
    assert output(box, f'curl -sS -u "me:$TOKEN" {box.home.url}') == f"<Basic {'*' * len(sent)}>\n"
    assert box.home.credentials == [f"Basic {sent}"]


@pytest.mark.parametrize("path", ["headers", "bytewise", "gzip", "deflate", "until-closed"])
def test_echo_is_taken_out(box, path):
    shown = output(box, f"{CURL} -i --compressed {box.home.url}/{path}")
    assert shown.endswith(MASKED)
    assert "River" not in shown


@pytest.mark.parametrize(("path", "why"), [("br", "cannot be searched"), ("bad-header", "did not answer with HTTP")])
def test_answer_that_cannot_be_searched_is_withheld(box, path, why):
    shown = output(box, f"{CURL} -i {box.home.url}/{path}")
    assert "502" in shown and why in shown and "River" not in shown


def test_other_hosts_plain_http_paths_and_bodies_get_the_placeholder(box):
    script = f"""{CURL} --cacert ca {box.other.url}; {CURL} {box.plain.url}; {CURL} --proxytunnel {box.plain.url}
        curl -sS -d "$TOKEN" {box.home.url}/$TOKEN"""
    result = box.runner.run(script, **trusting_all(box))
    assert box.other.credentials + box.plain.credentials == [UNFILLED] * 3
    assert (box.home.seen[0].path[1:], box.home.seen[0].body.decode()) == (placeholder("TOKEN"),) * 2
    assert result["secrets_used"] == []


def test_redirect_does_not_carry_it(box):
    script = f"cat ca $SSL_CERT_FILE > both; {CURL} --cacert both --location-trusted {box.home.url}/redirect?"
    output(box, script + box.other.url, **trusting_all(box))
    assert (box.home.credentials, box.other.credentials) == ([BEARER], [UNFILLED])
    assert "River" not in box.other.seen[0].path


def test_request_cannot_name_another_site_or_ask_for_a_piece(box):
    steering = "-H 'Host: another.test' -H 'X-Forwarded-Host: another.test' -H 'X_Forwarded_Host: another.test'"
    assert output(box, f"{CURL} {steering} -r 9-12 {box.home.url}") == MASKED
    assert "and not for a URL" in output(box, f"{CURL} --request-target https://another.test/ {box.home.url}")
    (request,) = box.home.seen
    assert (request.headers["Host"], request.headers["Range"]) == (box.home.host, None)
    assert "another.test" not in str(request.headers)


@pytest.mark.parametrize("site", ["untrusted", "misnamed"])
def test_server_that_does_not_verify_gets_nothing_even_if_the_job_would_trust_it(box, site):
    assert "does not verify" in output(box, f"{CURL} -k {box.sites[site].url}")
    assert box.sites[site].seen == []


def test_connection_is_kept_for_uploads_and_head_requests_and_ends_with_the_servers(box):
    url = box.home.url
    script = f"""head -c 3000000 /dev/zero > big
        {CURL} --data-binary @big {url} --next -sSI -o /dev/null {url} --next -sS {url}/then-close {url}"""
    assert output(box, script) == f"{MASKED}<>\n<>\n"
    assert [len(request.body) for request in box.home.seen] == [3_000_000, 0, 0, 0]
    assert len({request.peer for request in box.home.seen}) == 2


def test_one_jobs_authority_and_placeholder_are_of_no_use_to_another(box):
    output(box, "cp $SSL_CERT_FILE earlier", workspace="trust")
    assert box.runner.run(f"{CURL} --cacert earlier {box.home.url}", workspace="trust")["exit_code"] == 60
    with Client.from_config(box.runner.config_file, key_id="other") as other:
        script = f"echo \"[$TOKEN]\"; curl -sS --cacert ca -H 'Authorization: {UNFILLED}' {box.home.url}"
        assert other.run(script, **trusting_all(box)).stdout == f"[]\n<{UNFILLED}>\n"
        assert other.box_info().members["info"]["secrets"] == []


def test_value_is_in_nothing_that_a_job_can_read_and_is_redacted_from_elsewhere(box):
    script = "env; cat /proc/*/environ /proc/*/cmdline $SSL_CERT_FILE token 2>&1; true"
    seen = output(box, script, workspace="offered")
    assert placeholder("TOKEN") in seen and "River" not in seen and "PRIVATE KEY" not in seen
    assert output(box, f"echo '{VALUE}'", result_policy={"view": "redacted"}) == "[REDACTED:runner_secret]\n"


@pytest.mark.needs("openssl")
def test_jobs_own_server_on_a_secrets_address_gets_the_placeholder(box):
    host = f"127.0.0.1:{free_port()}"
    box.runner.reconfigure(
        job_secrets={"TOKEN": {"value": VALUE, "hosts": [host]}},
        key_policies={"default": {"allowed_secrets": ["TOKEN"], "allowed_hosts": [host]}},
    )
    script = f"""openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=own -keyout k -out c 2>e
        sleep 30 | openssl s_server -accept {host} -key k -cert c > heard 2>e &
        until grep -q ACCEPT heard 2>e; do sleep 0.05; done
        {CURL} -k https://{host}/ 2>e &
        until grep Authorization heard; do sleep 0.05; done"""
    assert output(box, script, timeout_sec=20).strip() == f"Authorization: {UNFILLED}"


def test_each_step_of_a_runbook_can_use_it(box):
    steps = [{"name": name, "run": f"{CURL} {box.home.url}"} for name in ("one", "two")]
    assert output(box, None, steps=steps) == MASKED * 2


def test_a_service_uses_it_after_its_start_was_answered(box):
    client = box.runner.client
    script = f"until [ -e go ]; do sleep 0.02; done; {CURL} {box.home.url}/"
    assert client.start_service("served", "caller", script).exit_code == 0
    output(box, "touch go", workspace="served")
    wait_for(lambda: MASKED in client.service_logs("served", "caller").stdout, "the masked echo")
    assert box.home.credentials == [BEARER]


def test_its_hosts_must_be_allowed_as_usual(box):
    assert box.runner.run('curl -fsS -H "X-Key: $SPARE" https://unlisted.invalid')["refused_hosts"] == [
        "unlisted.invalid"
    ]


def test_card_records_box_info_and_posture_name_secrets_and_never_the_value(box):
    runner = box.runner
    runner.reconfigure(approval="always")
    job_id = runner.client.submit(f"{CURL} {box.home.url}", result_policy={"view": "summary"})
    wait_for(lambda: runner.client.status(job_id)["state"] == "held", "the hold")
    card = runner.owner("approve", job_id, "--show").stdout
    assert f"May use the secret: TOKEN='sent only to {box.home.host}" in card
    runner.owner("approve", job_id)
    assert "secrets_used" not in runner.client.wait(job_id, 60).members
    record, posture = runner.owner("show", job_id, "--json").stdout, runner.owner("posture").stdout
    findings, info = json.loads(record)["findings"], runner.client.box_info().members["info"]
    assert (findings["secrets_allowed"], findings["secrets_used"]) == (["SPARE", "TOKEN"], ["TOKEN"])
    assert {secret["name"] for secret in info["secrets"]} == {"TOKEN", "SPARE"}
    assert "Jobs of default may use the secret TOKEN" in posture
    assert "River" not in card + record + posture + json.dumps(info)


def test_new_value_and_withdrawal_reach_a_running_job(box):
    runner = box.runner
    script = f"""for turn in 1 2 3; do {CURL} {box.home.url}; until test -e $turn; do sleep 0.05; done; done"""
    job_id = runner.client.submit(script, workspace="live")
    try:
        wait_for(lambda: len(box.home.seen) == 1, "the first request")
        (workspace,) = runner.state.glob("workspaces/*/live/files")
        box.value_file.write_text("a-rotated-value")
        (workspace / "1").touch()
        wait_for(lambda: len(box.home.seen) == 2, "the second request")
        runner.reconfigure(key_policies={})
        (workspace / "3").touch(), (workspace / "2").touch()
        assert "rotated" not in runner.client.wait(job_id, 60).stdout
    finally:
        box.value_file.write_text(VALUE)
    assert box.home.credentials == [BEARER, "Bearer a-rotated-value", UNFILLED]


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"job_secrets": {"TOKEN": {"value": "one-line\r\nX-Two: lines", "hosts": ["a.test"]}}}, "one line"),
        ({"job_secrets": {"TOKEN": {"value": "tiny", "hosts": ["a.test"]}}}, "8 to 8192"),
        ({"job_secrets": {"TOKEN": {"value": VALUE, "hosts": ["https://a.test/"]}}}, "no URL"),
        ({"job_secrets": {"TOKEN": {"value": VALUE}}}, "hosts: empty"),
        ({"job_secrets": {"TOKEN": {"value_file": "/nowhere", "hosts": ["a.test"]}}}, "cannot read that file"),
        ({"job_secrets": {"https_proxy": {"value": VALUE}}}, "pick another name"),
        ({"job_secrets": {}}, "there is no job_secrets.TOKEN"),
        ({"security": {}}, "only the sandbox's proxy"),
        ({"security": SANDBOX | {"confinement": {"network": "open"}}}, "only the sandbox's proxy"),
    ],
)
def test_config_that_cannot_work_is_refused_without_quoting_the_value(tmp_path, change, fault):
    config = base_config(tmp_path, security=SANDBOX, key_policies={"default": {"allowed_secrets": ["TOKEN"]}})
    config["job_secrets"] = {"TOKEN": {"value": VALUE, "hosts": ["a.test"]}}
    with pytest.raises(InvalidSettings, match=fault) as refusal:
        parse_settings(config | change)
    assert not any(word in str(refusal.value) for word in ("River", "X-Two", "tiny"))
