"""Outgoing HTTP requests."""

import base64
import ssl
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would turn a POST into an empty GET, or take credentials elsewhere."""

    def redirect_request(self, *arguments: Any, **options: Any) -> None:
        return None


class _Connected(Exception):
    pass


class _OnlyConnects(urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
    """Ends each request once its connection stands, with any tunnel and TLS."""

    def do_open(self, http_class: Any, req: urllib.request.Request, **options: Any) -> Any:
        class Connection(http_class):  # type: ignore[misc]
            def request(self, *arguments: Any, **options: Any) -> None:
                self.connect()
                raise _Connected

        return super().do_open(Connection, req, **options)


def request(
    url: str,
    timeout: float,
    headers: Mapping[str, str],
    body: bytes | None = None,
    tls: ssl.SSLContext | None = None,
) -> bytes:
    """GET, or POST a body. A user and password in the URL become basic authentication."""
    opener = urllib.request.build_opener(_NoRedirects, urllib.request.HTTPSHandler(context=tls))
    with opener.open(_message(url, headers, body), timeout=timeout) as reply:
        return bytes(reply.read(16 << 20))


def connect(url: str, timeout: float) -> None:
    """Go the way that a request would, through any proxy, but do not send it."""
    with suppress(_Connected):
        urllib.request.build_opener(_OnlyConnects).open(_message(url, {}, None), timeout=timeout)


def basic_authorization(credentials: str) -> dict[str, str]:
    """The header for "user:password"."""
    return {"Authorization": f"Basic {base64.b64encode(credentials.encode()).decode()}"}


def _message(url: str, headers: Mapping[str, str], body: bytes | None) -> urllib.request.Request:
    parts = urlsplit(url)
    credentials, _, host = parts.netloc.rpartition("@")
    if credentials:
        headers = {**basic_authorization(unquote(credentials)), **headers}
    return urllib.request.Request(
        parts._replace(netloc=host).geturl(), body, {"User-Agent": "streamdet", **headers}
    )
