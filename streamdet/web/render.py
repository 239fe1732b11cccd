"""Fills the templates. All text is escaped, and a page may run its own script and load nothing."""

import base64
import hashlib
import re
from functools import cache
from typing import Any
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup

from streamdet.alerts.text import number
from streamdet.core.events import Suppressed, alert_in, short_place
from streamdet.core.masking import mask_cards
from streamdet.web.rows import detector_name, score_text

_PASSED = {
    "distance": "It is not far from the rest",
    "lof": "It was not listed as odd for its kind",
    "rule": "It met no rule",
    "model": "The model raised no alert",
}


def _record_link(record_id: str) -> str:
    """Empty for an id that is masked, which may stand for several, or that holds a card number."""
    is_plain = "**" not in record_id and mask_cards(record_id) == record_id
    return f"record?{urlencode({'id': record_id})}" if is_plain else ""


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("streamdet.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters |= {
    "number": number,
    "count": lambda value: f"{value:,}",
    "score": score_text,
    "time": lambda text: (text or "")[:19].replace("T", " "),
    "place": short_place,
    "plainly": lambda text: re.sub(r"^no (\w+) alert", lambda m: _PASSED.get(m[1], m[0]), text),
    "detector": detector_name,
    "record_link": _record_link,
    "alert": alert_in,
    "held_back": lambda event: event.reason if isinstance(event, Suppressed) else "",
}


def page(name: str, script_name: str, **values: Any) -> str:
    """`name`.html, with the style sheet and `script_name`.js inside it."""
    style, script = _source("style.css"), _source(f"{script_name}.js")
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'self'"
    )
    template = _TEMPLATES.get_template(f"{name}.html")
    return template.render(policy=policy, style=Markup(style), script=Markup(script), **values)


def part(name: str, *values: Any) -> str:
    """One of the macros of parts.html."""
    return str(getattr(_TEMPLATES.get_template("parts.html").module, name)(*values))


@cache
def _source(name: str) -> str:
    assert _TEMPLATES.loader
    return _TEMPLATES.loader.get_source(_TEMPLATES, name)[0]


@cache
def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
