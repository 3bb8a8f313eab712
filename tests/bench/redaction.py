"""How fast logs are redacted, in CPU time: python tests/bench/redaction.py"""

import random
import time
import uuid

from homing_pigeon.config.secrets import new_secret
from homing_pigeon.disclosure.redaction import Redactor
from homing_pigeon.execution.output import CHUNK_BYTES

LINES = (
    "2031-03-04T10:11:12.{n}Z INFO request id={id} GET https://example.org:8443/v1/items/{n} status=200",
    "tests/test_api.py::test_token_refresh[{n}] PASSED",
    "commit {hash} Merge the key rotation task",
    '{{"level":"warn","msg":"authorization failed","user":"u{n}@example.org","trace":"{hash}"}}',
    "cc -O2 -c src/module_{n}.c -o build/module_{n}.o",
)


def log(size, secret_every):
    dice, lines = random.Random(1), []
    while size > 0:
        fields = {
            "n": dice.randrange(10**6),
            "id": uuid.UUID(bytes=dice.randbytes(16)),
            "hash": dice.randbytes(20).hex(),
        }
        leak = f" ghp_{dice.randbytes(18).hex()} https://ci:{fields['n']}@example.org Bearer {fields['hash']}"
        lines.append(dice.choice(LINES).format(**fields) + (leak if dice.random() < 1 / secret_every else ""))
        size -= len(lines[-1]) + 1
    return "\n".join(lines).encode()


if __name__ == "__main__":
    redactor = Redactor(own_secrets=frozenset(new_secret() for _ in range(4)))
    for name, secret_every in (("no secrets", float("inf")), ("three secrets every 1,000 lines", 1000)):
        data = log(32_000_000, secret_every)
        began = time.process_time()
        for _ in redactor.stream((data[at : at + CHUNK_BYTES] for at in range(0, len(data), CHUNK_BYTES)), set()):
            pass
        print(f"{name}: {len(data) / 1e6 / (time.process_time() - began):.0f} MB/s")
