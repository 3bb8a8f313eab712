"""A real nats-server on loopback. Use it as a context manager, in a test marked `needs("nats-server")`."""

import asyncio
import socket
import subprocess

import nats

from tests.support.boxes import wait_for
from tests.support.runners import free_port

TOKEN = "-".join(["coop", "door", "word"])


class NatsServer:
    def __init__(self, folder, config=f'authorization {{ token: "{TOKEN}" }}', jetstream=False):
        folder.mkdir(exist_ok=True)
        self.port, self._config, self._process = free_port(), folder / "nats.conf", None
        self.url = f"nats://127.0.0.1:{self.port}"
        store = f'jetstream {{ store_dir: "{folder}", max_file_store: 1GB }}' if jetstream else ""
        self._config.write_text(f'listen: "127.0.0.1:{self.port}"\nlog_file: "{folder}/log"\n{config}\n{store}\n')

    def settings(self, **more):
        return {"transports": ["nats"], "transport_nats": {"url": self.url, "token": TOKEN} | more}

    def start(self):
        self._process = subprocess.Popen(["nats-server", "-c", self._config])
        wait_for(self._listens, "nats-server")
        return self

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def ask(self, question):
        """Await `question(client)` on a connection of its own."""

        async def connected():
            async with await nats.connect(self.url, token=TOKEN) as client:
                return await question(client)

        return asyncio.run(connected())

    def _listens(self):
        assert self._process.poll() is None, "nats-server did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    __enter__ = start

    def __exit__(self, *_):
        self.stop()
