"""The loopback HTTP server of `ina watch`: a stored run's report, and incremental updates to it."""

import json
import re
import secrets
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qsl

import ina_async as ina
from ina_async.storage.run_log import RunStatus, open_log

from . import report_data
from .page import render_document

LOOPBACK_ADDRESS = "127.0.0.1"
#: Requests with any other Host header are rejected, to prevent DNS rebinding.
ALLOWED_HOSTS = (LOOPBACK_ADDRESS, "localhost")
RESPONSE_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
#: During a run, importances are recomputed when the finished trial count has grown by this factor.
REFIT_GROWTH_FACTOR = 1.1
SNAPSHOT_ID_BYTES = 8
TOKEN_BYTES = 24
FORBIDDEN_MESSAGE = "open the address that ina watch printed; its token changes at each start"
STATUS_LABELS = {
    RunStatus.RUNNING: "Running",
    RunStatus.FINISHED: "Finished",
    RunStatus.KILLED: "Not finished, and not running",
    RunStatus.ASK_AND_TELL: "Open for ask and tell",
}


class StorePoller:
    """Follows a run log for the clients of the live page.

    A client sends the last *cursor* that it received, and gets the trials that changed since. It
    gets all trials if the cursor is from before a server restart, a reset, or a change of rules.
    """

    def __init__(self, path: Path) -> None:
        self._log = open_log(path)
        self._lock = threading.Lock()
        self._snapshot_key: object = None
        self._cursor = ""
        self._log.refresh_status()  # Raises if there is no run.

    def poll_changes(self, cursor: str) -> report_data.JsonObject:
        """Return the summary and the trials changed since `cursor`; if none, only the cursor."""
        with self._lock:
            self._refresh_summary()
            if cursor == self._cursor:
                return {"cursor": cursor}
            match = re.fullmatch(rf"{self._snapshot_id}\.(\d{{1,18}})\..+", cursor)
            seen_revision, revisions = int(match[1]) if match else 0, self._log.trial_revisions
            trials = [
                trial
                for trial in self._result.trials
                if revisions[trial.number] > seen_revision or _is_running(trial)
            ]
            return {
                "cursor": self._cursor,
                "is_snapshot": match is None,
                "summary": self._summary,
                "trials": report_data.build_rows(replace(self._result, trials=trials)),
            }

    def _refresh_summary(self) -> None:
        log, status = self._log, self._log.refresh_status()
        snapshot_key = log.reset_count, log.metadata.space.to_dict(), log.metadata.goal.to_dict()
        if snapshot_key != self._snapshot_key:
            self._snapshot_key = snapshot_key
            self._snapshot_id = secrets.token_hex(SNAPSHOT_ID_BYTES)
            self._status_at_fit: RunStatus | None = None
            self._finished_count_at_fit = 0
        progress_time = max((record.timestamp for record in log.list_progress()), default=0)
        cursor = f"{self._snapshot_id}.{log.revision}.{status}.{progress_time}"
        if cursor == self._cursor:
            return
        result = log.get_result()
        # The stored reason is that of the previous call until a resume has been validated.
        self._result = result = (
            replace(result, reason=None, error=None) if status is RunStatus.RUNNING else result
        )
        finished_count = sum(trial.status.is_finished for trial in result.trials)
        has_grown = finished_count > REFIT_GROWTH_FACTOR * self._finished_count_at_fit
        if has_grown or status is not self._status_at_fit or status is RunStatus.FINISHED:
            self._importances = report_data.compute_importances(result)
            self._status_at_fit, self._finished_count_at_fit = status, finished_count
        self._summary = report_data.build_summary(result, self._importances, STATUS_LABELS[status])
        self._cursor = cursor


def _is_running(trial: ina.Trial) -> bool:
    """Return whether `trial` may have changed without a new revision."""
    return trial.status is ina.Status.PENDING and trial.started_at is not None


class Server(ThreadingTCPServer):
    """Serves the report of one store. With `port=0`, the system picks a free port.

    The base class is not `HTTPServer`, whose lookup of the host's name can block for half a minute.
    """

    daemon_threads = True
    #: On Windows, SO_REUSEADDR would bind to a port that another server is listening on.
    allow_reuse_address = sys.platform != "win32"

    def __init__(self, store: Path, port: int = 0) -> None:
        self.poller = StorePoller(store)
        self.document = render_document(None, "This page needs JavaScript.")
        #: Required in every request, because any local user can connect. It is not put in a
        #: cookie, which a browser would also send to other users' ports.
        self.token = secrets.token_hex(TOKEN_BYTES)
        super().__init__((LOOPBACK_ADDRESS, port), _RequestHandler)
        self.address = f"http://{LOOPBACK_ADDRESS}:{self.server_address[1]}/?token={self.token}"


class _RequestHandler(BaseHTTPRequestHandler):
    server: Server

    def do_GET(self) -> None:
        path, _, query_text = self.path.partition("?")
        query = dict(parse_qsl(query_text))
        # The port is not checked, because an SSH tunnel may use a different one.
        is_allowed_host = self.headers.get("Host", "").partition(":")[0] in ALLOWED_HOSTS
        token = query.get("token", "").encode()
        if not (is_allowed_host and secrets.compare_digest(token, self.server.token.encode())):
            self._send_text(HTTPStatus.FORBIDDEN, FORBIDDEN_MESSAGE)
        elif path == "/":
            self._send_text(HTTPStatus.OK, self.server.document, "text/html")
        elif path == "/changes":
            self._send_changes(query.get("cursor", ""))
        else:
            self._send_text(HTTPStatus.NOT_FOUND, "Not found")

    def _send_changes(self, cursor: str) -> None:
        try:
            changes = self.server.poller.poll_changes(cursor)
        except ina.StoreError as error:
            self._send_text(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        else:
            self._send_text(HTTPStatus.OK, json.dumps(changes, allow_nan=False), "application/json")

    def _send_text(self, status: HTTPStatus, text: str, media_type: str = "text/plain") -> None:
        body = text.encode(errors="backslashreplace")
        headers = RESPONSE_HEADERS | {
            "Content-Type": f"{media_type}; charset=utf-8",
            "Content-Length": str(len(body)),
        }
        with suppress(ConnectionError):  # The client closed the connection.
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Disable the access log, which would print a line for each poll."""
