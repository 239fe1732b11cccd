"""Who may see the live page, which shows users' data."""

import base64
import hmac
from contextlib import suppress
from urllib.parse import urlsplit

from streamdet.config.endpoints import is_loopback


def names_loopback(host_header: str) -> bool:
    """Whether a Host header is a loopback name. Another site's name may point here too."""
    try:
        return "@" not in host_header and is_loopback(urlsplit(f"//{host_header}").hostname or "")
    except ValueError:
        return False


def has_token(authorization: str, token: str) -> bool:
    """Whether a request gives the token, as a bearer token or a basic password."""
    scheme, _, given = authorization.partition(" ")
    offered = given.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
    if scheme.lower() == "basic":
        with suppress(ValueError):
            offered = base64.b64decode(given).partition(b":")[2]
    return hmac.compare_digest(offered, token.encode())
