import io
import json

import pytest

from homing_pigeon.cli import init as wizard
from homing_pigeon.cli.init import FirstTransport, init
from homing_pigeon.config.file import read_config
from homing_pigeon.config.loading import load_settings
from homing_pigeon.config.profiles import profile_names
from homing_pigeon.errors import PigeonError, Unavailable, UsageError
from tests.support.mail import PASSWORD, MailServer, needs_dovecot
from tests.support.runners import free_port, pigeon


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setattr(wizard, "BOARD_MODEL", tmp_path / "model")
    return tmp_path / "new" / "config.json"


@pytest.fixture(scope="module")
def mail():
    with MailServer() as server:
        yield server


@pytest.fixture
def typed(monkeypatch):
    def type_in(*answers):
        terminal = io.StringIO("".join(f"{answer}\n" for answer in answers))
        terminal.isatty = lambda: True
        monkeypatch.setattr("sys.stdin", terminal)
        monkeypatch.setattr("typer._click.termui.hidden_prompt_func", lambda _: input())

    return type_in


def servers(mail):
    return {name: value for name, value in mail.settings.items() if name.startswith(("imap", "smtp"))}


@needs_dovecot
def test_from_flags_alone(mail, config):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in servers(mail).items()]
    flags += ["--config", config, "--mailbox", mail.address, "--password-file", "-"]
    done = pigeon("init", *flags, env=mail.env, stdin=f"\ufeff{PASSWORD}\r\n")
    assert done.returncode == 0, done.stderr
    settings = load_settings(config)
    assert (settings.profile, settings.sandboxed, config.stat().st_mode & 0o777) == ("hosted", True, 0o600)
    assert "It works" in done.stderr
    assert "can run any program" in done.stdout
    assert not any(secret in done.stdout + done.stderr for secret in (PASSWORD, read_config(config)["shared_secret"]))


@needs_dovecot
def test_the_wizard_forgives_slips(mail, config, typed, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(mail.ca_file))
    places = ("localhost", mail.imap_port, "localhost", mail.smtp_port)
    typed("no address", f" {mail.address} ", *places, "mistyped", "y", PASSWORD)
    init(config)
    assert read_config(config).items() >= mail.settings.items()


@needs_dovecot
def test_nothing_is_written_when_smtp_fails(mail, config, monkeypatch, capsys):
    monkeypatch.setenv("SSL_CERT_FILE", str(mail.ca_file))
    monkeypatch.setenv("PIGEON_MAILBOX_PASSWORD", PASSWORD)
    with pytest.raises(Unavailable, match="--no-check"):
        init(config, mail.address, **servers(mail) | {"smtp_port": free_port()})
    assert "mail_send" in capsys.readouterr().err
    assert not config.exists()


def test_a_known_provider_needs_only_the_address(config, typed, capsys):
    typed("box@gmail.com", "n", PASSWORD)
    init(config, no_check=True)
    assert read_config(config).items() >= {"imap_host": "imap.gmail.com", "smtp_host": "smtp.gmail.com"}.items()
    assert "apppasswords" in capsys.readouterr().err


@pytest.mark.parametrize("profile", [*profile_names(), None])
def test_the_sandbox_is_on_whatever_the_profile(config, profile, capsys):
    init(config, transport=FirstTransport.file, profile=profile, no_profile=not profile, no_check=True, as_json=True)
    settings = load_settings(config)
    assert (settings.profile, settings.sandboxed) == (profile, True)
    assert json.loads(capsys.readouterr().out)["profile"] == profile


def test_a_sandbox_that_cannot_start_stays_on_and_the_fix_is_named(config, monkeypatch, capsys):
    monkeypatch.setenv("PATH", "/absent")
    init(config, transport=FirstTransport.file)
    assert "install bubblewrap" in capsys.readouterr().err
    assert load_settings(config).sandboxed


@pytest.mark.parametrize(("answer", "oracle_mode"), [("", "deterministic"), ("n", "llm")])
def test_a_raspberry_pi_is_offered_no_model_and_still_shows_output(config, typed, answer, oracle_mode):
    wizard.BOARD_MODEL.write_bytes(b"Raspberry Pi 5 Model B Rev 1.0\0")
    typed(answer)
    init(config, transport=FirstTransport.file, no_check=True)
    settings = load_settings(config)
    assert (settings.oracle_mode, settings.max_result_view) == (oracle_mode, "redacted")
    assert settings.workers > 1


def test_a_config_is_replaced_only_when_asked_and_then_kept(config):
    init(config, transport=FirstTransport.file, no_check=True)
    first = config.read_bytes()
    with pytest.raises(UsageError, match="--force"):
        init(config, transport=FirstTransport.file, no_check=True)
    assert config.read_bytes() == first
    init(config, transport=FirstTransport.file, no_check=True, force=True)
    assert [copy.read_bytes() for copy in config.parent.glob("*.old")] == [first] != [config.read_bytes()]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({}, "--mailbox"),
        ({"mailbox": "box"}, "one plain address"),
        ({"mailbox": "box@example.org"}, "--imap-host"),
        ({"mailbox": "box@example.org", "provider": "gmial"}, "gmail"),
        ({"mailbox": "box@gmail.com"}, "--password-file"),
        ({"mailbox": "box@outlook.com"}, "--client-id"),
        ({"profile": "hostd"}, "hosted"),
        ({"profile": "hosted", "no_profile": True}, "not both"),
    ],
)
def test_a_mistake_names_its_fix(config, options, named):
    with pytest.raises(PigeonError, match=named):
        init(config, no_check=True, **options)
    assert not config.exists()
