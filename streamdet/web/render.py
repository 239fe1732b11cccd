"""Fills the templates. All text is escaped, and a page may run its own script and load nothing."""

import base64
import hashlib
from functools import cache
from pathlib import PurePath
from typing import Any

import jinja2
from markupsafe import Markup

from streamdet.alerts.text import number
from streamdet.core.events import Position, Suppressed, alert_in, place_of


def short_place(source: Position) -> str:
    """Spell a record's source without its folders, since a page may be passed on."""
    return place_of({k: PurePath(str(v)).name if k == "file" else v for k, v in source.items()})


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
    "score": lambda value: (
        f"{value:.2f}" if value < 100 else f"{value:,.0f}" if value < 1e6 else f"{value:.1e}"
    ),
    "time": lambda text: (text or "")[:19].replace("T", " "),
    "place": short_place,
    "alert": alert_in,
    "held_back": lambda event: event.reason if isinstance(event, Suppressed) else "",
}


def page(name: str, **values: Any) -> str:
    """`name`.html, with the style sheet and `name`.js inside it."""
    style, script = _source("style.css"), _source(f"{name}.js")
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'"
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


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
