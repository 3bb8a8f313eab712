"""A web server on loopback whose pages a test writes."""

import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trustme


class Site:
    """A web server.

    `pages` maps a path to bytes, or to a status and headers. With `ca_file` it speaks TLS, under that CA.
    """

    def __init__(self, pages, ca_file=None, address="127.0.0.1"):
        self.pages, self.requests = pages, []
        self.answering = threading.Event()  # clear it to leave requests hanging
        self.answering.set()
        self._server = ThreadingHTTPServer((address, 0), _Handler)
        self._server.site = self
        self.port = self._server.server_port
        self.url = f"http{'s' if ca_file else ''}://{address}:{self.port}"
        if ca_file:
            authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert("localhost", address).configure_cert(context)
            authority.cert_pem.write_to_path(ca_file, append=True)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.site.requests.append(self.path)
        self.server.site.answering.wait(60)
        page = self.server.site.pages.get(self.path.partition("?")[0], (404, {}))
        status, headers, body = (200, {"Content-Type": "text/html"}, page) if isinstance(page, bytes) else (*page, b"")
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
