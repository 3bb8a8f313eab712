"""The gateway's own public address, and the addresses that a sign-in may return to.

Addresses are parsed as a browser parses them, and the browser is only ever given the parsed form.
"""

from collections.abc import Sequence

from pydantic import AnyUrl, ValidationError

from homing_pigeon.errors import UsageError

LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "[::1]")
VENDOR_ORIGINS = ("https://claude.ai", "https://claude.com", "https://chatgpt.com")
VENDOR_REDIRECTS = (
    "https://claude.ai/api/mcp/auth_callback",
    "https://claude.com/api/mcp/auth_callback",
    "https://chatgpt.com/*",
)


def public_origin(text: str, bind: str, port: int) -> str:
    """`--url` as an origin, such as https://pigeon.example.org. It may be given with `/` or `/mcp` at its end."""
    if not text and bind != "127.0.0.1":
        raise UsageError("With --bind, give --url too: the https:// address by which assistants reach the gateway.")
    url = _parse(text or f"http://127.0.0.1:{port}", "--url")
    if url.scheme != "https" and not is_loopback(url):
        raise UsageError("--url must start with https://, or tokens would travel in clear text. Only loopback may not.")
    if (url.path or "").rstrip("/") not in ("", "/mcp") or url.query is not None or _has_login_or_fragment(url):
        raise UsageError("--url takes a host with no path, query or login, such as https://pigeon.example.org.")
    return str(url).removesuffix(url.path or "")


def is_loopback(url: AnyUrl) -> bool:
    return url.scheme in ("http", "https") and url.host in LOOPBACK_HOSTS


def same_redirect(registered: AnyUrl, asked: AnyUrl) -> bool:
    """Exact, except that a program on loopback may listen on another port each time (RFC 8252)."""
    if is_loopback(registered):
        return all(getattr(registered, part) == getattr(asked, part) for part in ("scheme", "host", "path", "query"))
    return str(registered) == str(asked)


class RedirectPolicy:
    """Loopback, the vendors' addresses and the owner's. A pattern is a whole address, or a prefix ending in `/*`."""

    def __init__(self, extra: Sequence[str] = ()) -> None:
        self._patterns = [*VENDOR_REDIRECTS, *map(_checked_pattern, extra)]

    def allows(self, url: AnyUrl) -> bool:
        if _has_login_or_fragment(url):
            return False
        return is_loopback(url) or any(
            str(url).startswith(pattern[:-1]) if pattern.endswith("/*") else str(url) == pattern
            for pattern in self._patterns
        )


def _checked_pattern(text: str) -> str:
    url = _parse(text, "--allow-redirect")
    if url.scheme == "http" and not is_loopback(url):
        raise UsageError("--allow-redirect cannot take an http:// address: the sign-in would travel in clear text.")
    if not url.host or "*" in str(url).removesuffix("/*") or _has_login_or_fragment(url):
        raise UsageError("--allow-redirect takes a whole address, or a prefix that ends in /*, with no login or #.")
    return str(url)


def _has_login_or_fragment(url: AnyUrl) -> bool:
    return bool(url.username or url.password) or url.fragment is not None


def _parse(text: str, flag: str) -> AnyUrl:
    try:
        return AnyUrl(text)
    except ValidationError:
        raise UsageError(f"{flag} takes a whole address that starts with https://.") from None
