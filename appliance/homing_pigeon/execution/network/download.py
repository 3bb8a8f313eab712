"""Fetching over https from outside the sandbox: checked addresses, at every redirect, within a size and a time."""

import hashlib
import http.client
import ssl
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import BinaryIO
from urllib.parse import quote, urljoin, urlsplit

from homing_pigeon import __version__
from homing_pigeon.errors import PigeonError
from homing_pigeon.execution.network.addresses import HostList, PrivateAddress, connect, is_public
from homing_pigeon.threads import hang_up_when

MAX_REDIRECTS = 5
DEADLINE_SEC = 600
_SILENCE_SEC = 30
_CHUNK_BYTES = 256 * 1024


class DownloadError(PigeonError):
    """Names the host but never the URL, which may hold a token."""


def download(
    url: str,
    sink: BinaryIO,
    *,
    limit: int,
    sha384: str | None = None,
    allowed_hosts: Sequence[str] = (),
    stopped: Callable[[], bool] = lambda: False,
    max_redirects: int = MAX_REDIRECTS,
    deadline_sec: float | None = None,
) -> None:
    digest, size = hashlib.sha384(), 0
    deadline = time.monotonic() + (deadline_sec or DEADLINE_SEC)
    try:
        with closing(_chunks(url, HostList(allowed_hosts), limit, max_redirects, deadline, stopped)) as chunks:
            for chunk in chunks:
                size += len(chunk)
                if size > limit or stopped():
                    raise DownloadError(_too_large(limit) if size > limit else "the download was stopped")
                digest.update(chunk)
                sink.write(chunk)
    except PrivateAddress as error:
        raise DownloadError(f"{error}; the owner can allow it in allowed_download_hosts") from None
    except OSError as error:
        raise DownloadError(f"the download failed: {error.strerror or error}") from None
    except (ValueError, http.client.HTTPException):
        raise DownloadError("the URL, or the server's answer, is not valid") from None
    if sha384 is not None and digest.hexdigest() != sha384.lower():
        raise DownloadError("what came does not match its SHA-384")


def _chunks(
    url: str, allowed: HostList, limit: int, redirects: int, deadline: float, stopped: Callable[[], bool]
) -> Generator[bytes, None, None]:
    for _ in range(redirects + 1):
        with _get(url, allowed, deadline, stopped) as response:
            if response.status in (301, 302, 303, 307, 308) and (location := response.getheader("Location")):
                url = urljoin(url, location)
                continue
            if response.status != http.HTTPStatus.OK:
                raise DownloadError(f"{urlsplit(url).hostname} answered HTTP {response.status}")
            if (response.length or 0) > limit:
                raise DownloadError(_too_large(limit))
            yield from iter(lambda: response.read1(_CHUNK_BYTES), b"")
            if response.length or stopped() or time.monotonic() >= deadline:
                raise DownloadError("the download was cut short")
            return
    raise DownloadError(f"more than {redirects} redirects")


@contextmanager
def _get(
    url: str, allowed: HostList, deadline: float, stopped: Callable[[], bool]
) -> Iterator[http.client.HTTPResponse]:
    parts = urlsplit(url)
    if parts.scheme != "https" or not parts.hostname or parts.username:
        raise DownloadError("only https:// URLs without a user name are fetched, after a redirect too")
    host, port = parts.hostname, parts.port or 443
    named = allowed.names(host, port)
    raw = connect(host, port, lambda address: named or is_public(address) or allowed.covers(address, port))
    raw.settimeout(_SILENCE_SEC)
    connection = http.client.HTTPConnection(host, port)
    with raw, raw.dup() as handle, hang_up_when(handle, deadline, stopped), closing(connection):
        connection.default_port = 443
        connection.sock = ssl.create_default_context().wrap_socket(raw, server_hostname=host)
        target = quote(f"{parts.path or '/'}{'?' * bool(parts.query)}{parts.query}", safe="%/?&=:@!$'()*+,;")
        connection.request("GET", target, headers={"User-Agent": f"homing-pigeon/{__version__}"})
        with connection.getresponse() as response:
            yield response


def _too_large(limit: int) -> str:
    return f"it is larger than the {limit} bytes allowed (max_script_bytes, max_download_bytes)"
