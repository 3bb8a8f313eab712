"""What credentials look like, as RE2 patterns. Where a pattern has a group, only the group is the secret.

Each one rests on a vendor's prefix or on the words beside it, never on looking random, so hashes and UUIDs stay.
"""

import base64
import re
from collections.abc import Iterator

SHORTEST_OWN_SECRET = 6  # a shorter password would blot out ordinary words

# Not `\b`, which misses a token that follows a colour code, an escaped line break or a URL's `%3D`.
_START = r"(?:^|[^A-Za-z0-9]|\\[nrt]|\[[0-9;]*m|%[0-9A-F]{2})"
_IS = r"""\\?["']?[ \t]*(?:=>|[:=]|[ \t])[ \t]*\\?["']?"""
_B64 = "[A-Za-z0-9+/]"
_TOKEN = "[A-Za-z0-9._~+/=:%-]"
_WRAP = r"(?:\r?\n)?"
_HEADERS = "authorization|x-api-key|x-auth-token|private-token"

FORMATS = (
    ("aws_key", r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}"),
    ("aws_key", rf"(?i:secret_?access_?key|aws_?secret_?key|session_?token|aws_security_token){_IS}({_B64}{{40,}}=*)"),
    ("aws_key", r"(?i:x-amz-(?:signature|security-token))=([\w%+/=]{32,})"),
    ("google_key", rf"{_START}(AIza[\w-]{{35}})"),
    ("google_key", r"ya29\.[\w.-]{20,}|GOCSPX-[\w-]{20,}|1//0[\w-]{40,}"),
    ("azure_key", rf"(?i:AccountKey|SharedAccessKey)=({_B64}{{40,}}=*)"),
    ("azure_key", r"[\w~.-]{3}\dQ~[\w~.-]{31,}"),
    ("azure_key", r"[?&]sig=([A-Za-z0-9%+/]{40,}=?)"),
    ("digitalocean_token", r"do[opr]_v1_[0-9a-f]{64}"),
    ("fly_token", r"fm[12][ar]?_[A-Za-z0-9+/=_-]{60,}|fo1_[\w-]{43}"),
    ("vault_token", r"hv[sbr]\.[\w-]{24,}"),
    ("tailscale_key", r"tskey-[a-z]+-[\w-]{20,}"),
    ("github_token", r"gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{22,}"),
    ("gitlab_token", r"gl(?:pat|ptt|dt|rt|cbt|oas|agent)-[\w-]{20,}(?:\.\w{2}\.\w{9})?"),
    ("atlassian_token", r"AT(?:ATT3|CTT3|BB)[\w=-]{28,}"),
    ("npm_token", r"npm_[A-Za-z0-9]{36,}"),
    ("npm_token", rf":_(?:authToken|auth|password){_IS}({_TOKEN}{{8,}})"),
    ("pypi_token", r"pypi-Ag[\w-]{30,}"),
    ("rubygems_token", r"rubygems_[0-9a-f]{48}"),
    ("docker_token", r"dckr_[po]at_[\w-]{20,}"),
    ("docker_token", rf'"auth": ?"({_B64}{{12,}}=*)"'),
    ("slack_token", r"(?:xox[abcdeoprs]|xapp)-[A-Za-z0-9-]{10,}"),
    ("slack_token", r"hooks\.slack\.com/(?:services|workflows|triggers)/([\w/]{20,})"),
    ("discord_token", r"discord(?:app)?\.com/api/webhooks/\d+/([\w-]{20,})"),
    ("discord_token", rf"{_START}([MNO][\w-]{{23,27}}\.[\w-]{{6}}\.[\w-]{{27,}})"),
    ("telegram_token", r"\d{6,12}:AA[\w-]{33,}"),
    ("anthropic_key", r"sk-ant-[\w-]{20,}"),
    ("openai_key", rf"{_START}(sk-(?:(?:proj|svcacct|admin|or-v1)-[\w-]{{20,}}|[A-Za-z0-9]{{32,}}))"),
    ("huggingface_token", r"hf_[A-Za-z0-9]{34,}"),
    ("ai_provider_key", rf"{_START}((?:gsk_|xai-|pplx-|r8_)[A-Za-z0-9]{{37,}})"),
    ("stripe_key", r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}|whsec_[A-Za-z0-9+/]{24,}"),
    ("sendgrid_key", r"SG\.[\w-]{22}\.[\w-]{43}"),
    ("private_key", r"AGE-SECRET-KEY-1[0-9A-Z]{58}"),
    ("private_key", rf"Private-Lines: \d+\r?\n((?:{_B64}+=*\r?\n)+)"),  # PuTTY
    ("private_key", rf"(?:PrivateKey|PresharedKey) ?= ?({_B64}{{43}}=)"),  # WireGuard
    ("bearer_token", rf"(?i:bearer)[ \t]+({_TOKEN}{{16,}})"),
    ("bearer_token", rf"""(?i:authorization)\\?["']?[ \t]*[:=][ \t]*\\?["']?(?i:bearer|token) +({_TOKEN}+)"""),
    ("jwt", r"eyJ[\w-]{8,}(?:\.[\w-]*){2,4}"),
    ("authorization", rf"(?i:authorization){_IS}(?i:basic|bot|apikey|key|negotiate|ntlm) +({_TOKEN}{{8,}})"),
    ("authorization", rf"""(?i:{_HEADERS})\\?["']?: *\\?["']?({_TOKEN}{{16,}})"""),
    ("url_password", r"""://[^\s/:"'<>\[]*:([^\s/"<>]+)@[\w\[]"""),
)  # fmt: skip


def spellings(secret: str) -> Iterator[str]:
    """Patterns for one known value: plain, JSON- or URL-escaped, and anywhere inside base64."""
    if len(secret) >= SHORTEST_OWN_SECRET:
        yield "".join(map(_escaped_or_not, secret))
        yield from in_base64(secret.encode())


def in_base64(value: bytes) -> Iterator[str]:
    """One pattern for each of the three ways that the value can lie in base64's groups, wrapped or not."""
    either = {"+": "(?:[+-]|%2[Bb])", "/": "(?:[/_]|%2[Ff])"}
    for offset in range(3):
        encoded = base64.b64encode(bytes(offset) + value).decode()
        certain = encoded[(offset * 8 + 5) // 6 : (offset + len(value)) * 8 // 6]  # the rest mix in its neighbours
        yield f"{_B64}?{_WRAP.join(either.get(letter, letter) for letter in certain)}{_B64}?=*"


def _escaped_or_not(letter: str) -> str:
    if letter.isascii() and letter.isalnum():
        return letter
    raw = "".join(rf"\x{byte:02x}" for byte in letter.encode())
    percent = "".join(f"%{byte:02x}" for byte in letter.encode())
    plus = f"|{re.escape('+')}" if letter == " " else ""
    return rf"(?:\\?{raw}|(?i:{percent}|\\u{ord(letter):04x}){plus})"
