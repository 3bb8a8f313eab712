"""Secrets known by a vendor's prefix or by their name, split by colours or wraps, and the code that looks like them."""

import random
import re
import textwrap
from pathlib import Path

import pytest

import homing_pigeon
from homing_pigeon.disclosure.redaction import REACH, Redactor
from homing_pigeon.disclosure.redaction.vendors import BY_PREFIX
from tests.disclosure.test_redaction import OWN, REDACTOR, TOKENS, noise

HEX = noise(32, "0123456789abcdef")
PLACES = """\
DB_PASSWORD={}
export SMTP_PASS='{}'
\ufeffPASSWORD={}\r
docker run -e MYSQL_PWD={} db
  password: {}
      POSTGRES_PASSWORD: {}
spring.datasource.password={}
password = "{}"  # for staging
{{"user": "a", "password": "{}"}}
"{{\\"password\\": \\"{}\\"}}"
Server=db;Password={};Encrypt=true
DEBUG auth: password={} user=a
<password>{}</password>
<add key="DbPassword" value="{}" />
tool --password {} --verbose
machine example.org login me password {}
curl -s -u me:{} localhost
mysql -u root -p{} shop"""
CODE = """\
password = request.form["password"]
password = getpass()
pass = proxy&.password
_COLUMN_TOKEN: Final[Literal["column"]]
url = "oracle://scott:tiger@db"
connect(user=user, password=password, token=self.token2)
def login(password: str, private_key: Ed25519PrivateKey, api_key: Optional[str] = None):
url = f"postgres://{user}:{password}@{host}/shop"
url = "redis://%s:%s@db" % pair
headers = {"Authorization": f"Bearer {token}", "X-Api-Key": settings.payments_api_key}
if line.startswith("-----BEGIN RSA PRIVATE KEY-----") and text.endswith("-----END RSA PRIVATE KEY-----"):
DB_PASSWORD=${DB_PASSWORD:-}
PASSWORD=$(cat /run/secrets/db)
API_KEY=your-key-here
SLACK_TOKEN=xoxb-your-bot-token
token: ${{ secrets.GITHUB_TOKEN }}
PASSWORD_FILE=/run/secrets/db
PWD=/home/me
MAX_TOKENS=4096
USE_PASSWORD=true
PASSWORD_FIELD = "password"
labels = {"password": "Password", "secret": "V1SecretVolumeSource"}
log("password=" + password + " token=" + token)
fetch(url, {credentials: "include"})
primary_key = "3f2a9c1e7b5d4f60a8c2e1d09b7a6f54"
npm_config_registry_with_a_rather_long_name_indeed = 1
--- PASS: TestLogin2 (0.01s)
Enter password:
PASSWORD=
USER=me"""


def sample(prefix, form):
    letters = re.findall(f"[{form.alphabet}]", "".join(map(chr, range(48, 123))))
    return prefix.decode() + noise(form.usual or form.shortest + 4, [each for each in letters if each.isalnum()])


def test_every_prefix_names_its_own_family():
    for prefix, form in BY_PREFIX.items():
        if prefix != b"eyJ":
            assert REDACTOR.text(f"saw {sample(prefix, form)} here") == f"saw [REDACTED:{form.family}] here"


def test_token_of_an_unlisted_vendor_is_hidden_but_an_id_is_not():
    for token in (f"acme_{noise(40)}", f"acme_live_{HEX}"):
        assert REDACTOR.text(f"saw {token}.") == "saw [REDACTED:secret]."
    ids = f"order_{noise(24)} build_{HEX}"
    assert REDACTOR.text(ids) == ids


@pytest.mark.parametrize("place", PLACES.split("\n"))
def test_password_is_hidden_and_its_name_stays(place):
    for password in ("hunter22", "t4ngerine-Kite-77", "Tr0ub4dor!x", noise(20)):
        redacted = REDACTOR.text(f"first\n{place.format(password)}\nlast\n")
        assert redacted == f"first\n{place.format('[REDACTED:password]')}\nlast\n"
        assert REDACTOR.is_clean(redacted)


@pytest.mark.parametrize(
    "value", ["swordfish", "p@$$(w;0rd)#x", '"correct horse battery"', "pässwörd", "a.b.c9", "123456"]
)
def test_any_password_in_an_env_file_is_hidden(value):
    for lead in ("", "+", ".env:2:", "  - "):
        redacted = REDACTOR.text(f"A=1\n{lead}DB_PASSWORD={value}\nB=2\n")
        assert redacted.replace('"', "") == f"A=1\n{lead}DB_PASSWORD=[REDACTED:password]\nB=2\n"


@pytest.mark.parametrize(
    "place",
    [
        "api_key: {}",
        "acmeToken := `{}`",
        'var acmeToken string = "{}"',
        "SECRET_KEY_BASE={}",
        "ACME_KEY = '{}'",
        "GET /a?access_token={}&page=2",
        "client_secret: |\n  {}",
        "- name: ACME_TOKEN\n  value: {}",
        'getenv("api_token", "{}")',
    ],
)
def test_generated_value_is_hidden_by_its_name(place):
    for value in (HEX, noise(24), noise(41) + "/+=", noise(600)):
        assert REDACTOR.text(place.format(value)) == place.format("[REDACTED:secret]")


@pytest.mark.parametrize("line", CODE.splitlines())
def test_code_with_no_secret_is_unchanged(line):
    text = f"{line}\nnext_line = 1\n"
    assert REDACTOR.text(text) == text


def test_our_own_source_is_unchanged():
    sources = Path(homing_pigeon.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if REDACTOR.find(path.read_bytes())] == []


@pytest.mark.parametrize("code", ["\x1b[0m", "\x1b[01;31m\x1b[K", "\x1b(B\x1b[m", "\\u001b[1m"])
def test_colour_code_anywhere_inside_a_secret_does_not_save_it(code):
    for family, token in (*TOKENS, ("runner_secret", OWN)):
        for at in range(1, len(token), 3):
            assert (
                REDACTOR.text(f"{code}a {token[:at]}{code}{token[at:]}{code} b")
                == f"{code}a [REDACTED:{family}]{code} b"
            )
    assert REDACTOR.text(f"{code}PASSWORD{code}=hunter2") == f"{code}PASSWORD{code}=[REDACTED:password]"


@pytest.mark.parametrize("wrap", ["\n", "\r\n", "\n    ", "\\\n"])
def test_line_wrap_anywhere_inside_a_token_does_not_save_it(wrap):
    lead = "the line is as wide as the terminal, and has "
    for family, token in TOKENS:
        for at in range(1, len(token) - 6) if family != "telegram_token" else ():  # which has no prefix
            redacted = REDACTOR.text(f"{lead}{token[:at]}{wrap}{token[at:]}\nand more\n")
            assert redacted == f"{lead}[REDACTED:{family}]\nand more\n", at


def test_wrapped_secret_keeps_the_numbers_of_later_lines():
    text = "\n".join([*textwrap.wrap(f"api_key={noise(200)}", 72), "last"]).encode()
    assert b"".join(REDACTOR.stream([text], set(), keep_lines=True)) == b"api_key=[REDACTED:secret]\n\n\nlast"


@pytest.mark.parametrize("line", ["done", "NEXT_1=a", "2031-01-01T10:00:00Z up", "src/app.py:3: x", "========", "42"])
def test_line_after_a_whole_token_stays(line):
    for family, token in TOKENS:
        assert REDACTOR.text(f"{' ' * 40}{token}\n{line}\n") == f"{' ' * 40}[REDACTED:{family}]\n{line}\n"


def test_stream_of_mixed_lines_is_redacted_as_the_whole_is():
    dice, token = random.Random(1), f"ghp_{noise(36)}"
    secrets = [
        *(place.format("hunter22") for place in PLACES.split("\n")),
        f"{token[:9]}\n{token[9:]}",
        f"gh\x1b[0m{token[2:]}",
    ]
    data = "\n".join(dice.choices([*secrets, *CODE.splitlines()[:7], "." * 400], k=6000)).encode()
    assert len(data) > 8 * REACH
    hidden = bytearray(data)
    for secret in reversed(REDACTOR.find(data)):
        hidden[secret.start : secret.end] = f"[REDACTED:{secret.family}]".encode()
    for size in (1000, 3 * REACH + 1):
        assert b"".join(Redactor().stream((data[at : at + size] for at in range(0, len(data), size)), set())) == hidden
