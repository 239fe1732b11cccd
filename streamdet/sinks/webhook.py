"""Posts each event to a URL."""

import hashlib
import hmac
import time
from collections.abc import Callable, Sequence
from email.utils import mktime_tz, parsedate_tz
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import urlsplit

from streamdet.core.http import connect, request
from streamdet.sinks.base import Mark, SendError, Sent, Sink
from streamdet.sinks.formats import formatted
from streamdet.sinks.spec import SinkConfig
from streamdet.storage.journal import Entry

_MAX_RETRY_AFTER = 3600
_REFUSALS = (400, 413, 415, 422)  # these fault the event itself, so another try would not help


class WebhookSink(Sink):
    batch_size = 1  # so that a failure repeats no event that got through

    def __init__(self, sink: SinkConfig) -> None:
        self._url, self._secret, self._timeout = str(sink.url), sink.secret, sink.timeout
        self._format, self._own_headers = sink.format, sink.headers
        if sink.format == "alertmanager" and (parts := urlsplit(self._url)).path in ("", "/"):
            self._url = parts._replace(path="/api/v2/alerts").geturl()

    def send(self, entries: Sequence[Entry], mark: Mark, remember: Callable[[Mark], None]) -> Sent:
        refused = {}
        for index, entry in enumerate(entries):
            body = formatted(entry.body, self._format)
            try:
                request(self._url, self._timeout, self._headers(body), body)
            except HTTPError as reply:
                reply.close()
                if reply.code in _REFUSALS:
                    refused[index] = f"the webhook answered {reply.code}"
                    continue
                wait = _retry_after(reply.headers.get("Retry-After", ""))
                raise SendError(f"the webhook answered {reply.code}", wait) from None
            except (HTTPException, ValueError) as error:
                raise _failure(error) from None
        return Sent(mark, refused)

    def check(self) -> None:
        """Connect, but send nothing: a test event could page someone."""
        try:
            connect(self._url, self._timeout)
        except (HTTPException, ValueError) as error:
            raise _failure(error) from None

    def _headers(self, body: bytes) -> dict[str, str]:
        now = str(int(time.time()))
        headers = {"Content-Type": "application/json", **self._own_headers}
        headers["X-Streamdet-Timestamp"] = now
        if self._secret:
            signed = hmac.new(self._secret.encode(), f"{now}.".encode() + body, hashlib.sha256)
            headers["X-Streamdet-Signature"] = f"sha256={signed.hexdigest()}"
        return headers


def _failure(error: Exception) -> SendError:
    """Without the error's text, which may quote the URL."""
    return SendError(f"the request failed: {type(error).__name__}")


def _retry_after(header: str) -> float:
    date = parsedate_tz(header)
    seconds = mktime_tz(date) - time.time() if date else float(header) if header.isdecimal() else 0
    return min(seconds, _MAX_RETRY_AFTER)
