"""The HTTP queue of docs/transport-formats.md, served with long polling so that a box behind NAT can dial out to it."""

import asyncio
import hmac
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

from mcp.server.transport_security import RequestBodyLimitMiddleware
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from homing_pigeon.gateway.state import hash_secret
from homing_pigeon.protocol.framing import parse_subject, split_text

MAX_WAIT_SEC = 25  # under the idle limit of common proxies
RETENTION_SEC = 86_400
MAX_JOBS = 1000
MAX_RESULTS = 10_000
MAX_STORED_BYTES = 128 * 1024 * 1024  # of jobs, and again of results
MAX_RESULT_BYTES = 16 * 1024 * 1024
_MAX_BATCH_BYTES = 16 * 1024 * 1024

# The text comes last in a row, so that reading the other columns does not read it.
QUEUE_SCHEMA = """
CREATE TABLE IF NOT EXISTS jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT, at REAL NOT NULL, size INTEGER NOT NULL, envelope TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS results (
    id INTEGER PRIMARY KEY AUTOINCREMENT, at REAL NOT NULL, size INTEGER NOT NULL, ident TEXT NOT NULL,
    envelope TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS results_by_ident ON results (ident);
CREATE INDEX IF NOT EXISTS results_by_age ON results (at, size);
"""


class QueueServer:
    """An ASGI app. It stores sealed texts as they come, and answers only once a text is on disk."""

    def __init__(self, db: sqlite3.Connection, token: str, max_job_bytes: int) -> None:
        self._db, self._authorization = db, hash_secret(f"Bearer {token}")
        self._changed = asyncio.Event()
        self._closing = False
        job_limit = [Middleware(RequestBodyLimitMiddleware, max_job_bytes + 1024)]  # with room for the subject
        result_limit = [Middleware(RequestBodyLimitMiddleware, MAX_RESULT_BYTES)]
        self._router = Router(
            [
                Route("/jobs", self._add_job, methods=["POST"], middleware=job_limit),
                Route("/jobs", self._list_jobs),
                Route("/jobs/{id}/ack", self._acknowledge, methods=["POST"]),
                Route("/results", self._add_result, methods=["POST"], middleware=result_limit),
                Route("/results", self._list_results),
            ],
            redirect_slashes=False,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not hmac.compare_digest(hash_secret(Headers(scope=scope).get("Authorization", "")), self._authorization):
            raise HTTPException(HTTPStatus.UNAUTHORIZED, "The queue needs its token.", {"WWW-Authenticate": "Bearer"})
        await self._router(scope, receive, send)

    def stop_waiting(self) -> None:
        """Answer all long polls now, because the gateway is stopping."""
        self._closing = True
        self._announce()

    async def _add_job(self, request: Request) -> Response:
        text, size, _ = await _message(request)
        with self._db:
            if not self._has_room("jobs", size, MAX_JOBS):
                raise HTTPException(HTTPStatus.TOO_MANY_REQUESTS, "The queue is full. Is the box running?")
            self._db.execute("INSERT INTO jobs VALUES (NULL, ?, ?, ?)", (time.time(), size, text))
        self._announce()
        return Response(status_code=HTTPStatus.ACCEPTED)

    async def _add_result(self, request: Request) -> Response:
        text, size, ident = await _message(request)
        with self._db:
            while not self._has_room("results", size, MAX_RESULTS):
                self._db.execute("DELETE FROM results WHERE id IN (SELECT id FROM results ORDER BY id LIMIT 16)")
            self._db.execute("INSERT INTO results VALUES (NULL, ?, ?, ?, ?)", (time.time(), size, ident, text))
        self._announce()
        return Response(status_code=HTTPStatus.ACCEPTED)

    async def _list_jobs(self, request: Request) -> Response:
        count = int(_number(request, "max", default=8, most=100))
        rows = await self._wait_for(request, lambda: self._batch("jobs", "TRUE", (), count))
        jobs = [{"id": str(row["id"]), "envelope": row["envelope"]} for row in rows]
        return JSONResponse({"jobs": jobs, "max_wait": MAX_WAIT_SEC})

    async def _list_results(self, request: Request) -> Response:
        ident, after = request.query_params.get("id", ""), int(_number(request, "after", default=0, most=2**53))
        rows = await self._wait_for(request, lambda: self._batch("results", "ident = ? AND id > ?", (ident, after), -1))
        results = [{"envelope": row["envelope"]} for row in rows]
        return JSONResponse({"results": results, "max_wait": MAX_WAIT_SEC, "last": rows[-1]["id"] if rows else after})

    async def _acknowledge(self, request: Request) -> Response:
        with self._db:
            found = self._db.execute("DELETE FROM jobs WHERE id = ?", (request.path_params["id"],)).rowcount
        return Response(status_code=HTTPStatus.NO_CONTENT if found else HTTPStatus.NOT_FOUND)

    def _has_room(self, table: str, size: int, most_rows: int) -> bool:
        self._db.execute(f"DELETE FROM {table} WHERE at < ?", (time.time() - RETENTION_SEC,))
        rows, stored = self._db.execute(f"SELECT count(*), total(size) FROM {table}").fetchone()
        return bool(rows < most_rows and stored + size <= MAX_STORED_BYTES)

    def _batch(self, table: str, condition: str, values: tuple[object, ...], count: int) -> list[sqlite3.Row]:
        """The oldest matching rows: at most `count`, and no more once they fill one answer."""
        query = f"SELECT id, size, envelope FROM {table} WHERE {condition} AND +at >= ? ORDER BY id LIMIT ?"
        rows, size = [], 0
        for row in self._db.execute(query, (*values, time.time() - RETENTION_SEC, count)):
            rows.append(row)
            if (size := size + row["size"]) >= _MAX_BATCH_BYTES:
                break
        return rows

    async def _wait_for(self, request: Request, look: Callable[[], list[sqlite3.Row]]) -> list[sqlite3.Row]:
        with suppress(TimeoutError):
            async with asyncio.timeout(_number(request, "wait", default=0, most=MAX_WAIT_SEC)):
                while not (rows := look()) and not self._closing:
                    await self._changed.wait()
                return rows
        return []

    def _announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


async def _message(request: Request) -> tuple[str, int, str]:
    """The posted text, its size in bytes, and the id in its subject."""
    body = await request.body()
    text = body.decode(errors="replace")
    if (subject := parse_subject(split_text(text)[0])) is None:
        raise HTTPException(HTTPStatus.BAD_REQUEST, "The first line is not a Homing Pigeon subject.")
    return text, len(body), subject.ident


def _number(request: Request, name: str, *, default: float, most: float) -> float:
    with suppress(ValueError):
        if (value := float(request.query_params.get(name, default))) >= 0:
            return min(value, most)
    raise HTTPException(HTTPStatus.BAD_REQUEST, f"`{name}` must be a number, zero or more.")
