"""Who may use the live page and the API, which show users' data and take verdicts."""

import base64
import hmac
from contextlib import suppress
from urllib.parse import urlsplit

from werkzeug.datastructures import Headers

from streamdet.config.endpoints import is_loopback


def names_loopback(host_header: str) -> bool:
    """Whether a Host header is a loopback name. Another site's name may point here too."""
    try:
        return "@" not in host_header and is_loopback(urlsplit(f"//{host_header}").hostname or "")
    except ValueError:
        return False


def is_same_origin(headers: Headers) -> bool:
    """False for a request that a browser sends from another origin; programs name no origin."""
    if site := headers.get("Sec-Fetch-Site"):  # it holds behind a proxy that changes Host
        return site in ("same-origin", "none")
    origin = headers.get("Origin")
    return (
        origin is None
        or origin.partition("://")[2].lower() == headers.get("Host", "").lower() != ""
    )


def has_token(authorization: str, token: str) -> bool:
    """Whether a request gives the token, as a bearer token or a basic password."""
    scheme, _, given = authorization.partition(" ")
    offered = given.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
    if scheme.lower() == "basic":
        with suppress(ValueError):
            offered = base64.b64decode(given).partition(b":")[2]
    return hmac.compare_digest(offered, token.encode())
