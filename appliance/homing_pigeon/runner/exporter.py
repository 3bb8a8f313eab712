"""Serving the metrics to Prometheus, on loopback only."""

import logging
import socketserver
from typing import TYPE_CHECKING, Any

from prometheus_client import MetricsHandler

from homing_pigeon.context import AppContext
from homing_pigeon.control.health import Health
from homing_pigeon.errors import Unavailable
from homing_pigeon.runner.metrics import build_registry
from homing_pigeon.threads import start_thread

if TYPE_CHECKING:
    import psutil

log = logging.getLogger(__name__)


def start_exporter(context: AppContext, health: Health) -> None:
    """Serve the metrics. Call it before the first event is published: counters start here, at zero."""
    metrics = context.settings.metrics
    try:
        server = _Server(context, health)
    except OSError as error:
        raise Unavailable(
            f"The exporter cannot listen on {metrics.bind}:{metrics.port}: {error.strerror}."
            " Is another runner using it? Set metrics.port to a free port, or to 0 for no metrics."
        ) from None

    def serve() -> None:
        while not context.stopping.is_set():
            server.handle_request()  # blocks, where `serve_forever` would poll

    start_thread("exporter", serve, retry_until=context.stopping)
    log.info("metrics at http://%s:%d/metrics", metrics.bind, metrics.port)


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, context: AppContext, health: Health) -> None:
        settings = context.settings
        self._network_is_open = settings.sandboxed and settings.security.confinement.network == "open"
        handler = type("Handler", (MetricsHandler,), {"registry": build_registry(context, health), "timeout": 10})
        super().__init__((settings.metrics.bind, settings.metrics.port or 0), handler)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """Refuse a connection that comes from a job.

        The sandbox's own network keeps most jobs away; this is for those to which the owner gave the machine's network.
        """
        import psutil

        runner = psutil.Process()  # which makes connections for jobs: downloads, and the proxy
        return not any(self._holds(process, client_address) for process in [runner, *runner.children(recursive=True)])

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.debug("a scrape broke off", exc_info=True)

    def _holds(self, process: "psutil.Process", address: tuple[str, int]) -> bool:
        import psutil

        try:
            # The kernel may give a connection to another port the same local address as the scraper's.
            connections, our_port = process.net_connections("tcp"), self.server_address[1]
            ends = [each.laddr for each in connections if not each.raddr or each.raddr.port == our_port]
        except psutil.NoSuchProcess:
            return False
        except psutil.AccessDenied:  # in the sandbox, a job that hides its sockets; outside it, any use of sudo
            return self._network_is_open
        return address in ends or (f"::ffff:{address[0]}", address[1]) in ends
