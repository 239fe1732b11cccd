"""Checks how a config or an option says that a file is written."""

import re
from datetime import UTC, datetime

from streamdet.core.errors import ConfigError, quote, suggest
from streamdet.core.formats import TIME_FORMATS

_EXAMPLE = datetime(2026, 3, 4, 5, 6, 7, tzinfo=UTC)


def check_time_format(key: str, form: str) -> str:
    if form in TIME_FORMATS:
        return form
    if "%" not in form:
        pattern = "or write a strptime pattern such as '%d.%m.%Y %H:%M'"
        raise ConfigError(f"{key} cannot be {quote(form)}; {suggest(form, TIME_FORMATS)} {pattern}")
    try:
        if not re.search("%[YyGFDcx]", form):
            raise ValueError("it has no year")
        datetime.strptime(_EXAMPLE.strftime(form), form)
    except (ValueError, re.PatternError) as error:
        raise ConfigError(f"{key} {quote(form)} is no strptime pattern: {error}") from None
    return form


def check_separator(key: str, separator: str) -> str:
    """A tab may also be spelt out, as it is hard to type."""
    separator = "\t" if separator in ("tab", "\\t") else separator
    if not re.fullmatch(r'[^\w"\r\n\0]', separator) or not separator.isascii():
        raise ConfigError(f'{key} cannot be {quote(separator)}; write one sign such as ";", or tab')
    return separator
