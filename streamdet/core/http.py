"""Outgoing HTTP requests."""

import base64
import urllib.request
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote, urlsplit


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would turn a POST into an empty GET, or take credentials elsewhere."""

    def redirect_request(self, *arguments: Any, **options: Any) -> None:
        return None


def request(
    url: str, timeout: float, headers: Mapping[str, str], body: bytes | None = None
) -> bytes:
    """GET, or POST a body. A user and password in the URL become basic authentication."""
    parts = urlsplit(url)
    credentials, _, host = parts.netloc.rpartition("@")
    if credentials:
        token = base64.b64encode(unquote(credentials).encode()).decode()
        headers = {"Authorization": f"Basic {token}", **headers}
    message = urllib.request.Request(
        parts._replace(netloc=host).geturl(), body, {"User-Agent": "streamdet", **headers}
    )
    with urllib.request.build_opener(_NoRedirects).open(message, timeout=timeout) as reply:
        return bytes(reply.read(16 << 20))
