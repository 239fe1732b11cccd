"""Hides all but the last four digits of card numbers, in messages and in columns."""

import re

lazy import pyarrow as pa

lazy from streamdet.core import card_search

# Most text fails these tests, and so needs no kernel.
_MANY_DIGITS = re.compile(r"[2-6](?:[^0-9A-Za-z]*+[0-9]){12}|[0-9][^0-9A-Za-z]{0,9}\\[a-z]")
_SPREAD_DIGITS = re.compile(r"(?:[^0-9]*+[0-9]){12}")
_CARD_NAME = re.compile(r"card|karte|carte|tarjeta|(?<![a-z])(?:pan|cc|ccn|ccnum)(?![a-z])")
_CUT_MARGIN = 200  # bytes; more than a card number takes in any spelling


def is_card_field(name: str) -> bool:
    return bool(_CARD_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def mask_cards(text: str) -> str:
    """Mask each number that has a card's form and check digit."""
    if not _MANY_DIGITS.search(text):
        return text
    masked = _masked(text.encode(errors="surrogatepass"), card_search.ANY_TEXT)
    return masked.decode(errors="surrogatepass")


def mask_unparsed(data: bytes, limit: int) -> bytes:
    """Mask every long run of digits, since any could be a mistyped card; then cut at `limit`."""
    head = data[: limit + _CUT_MARGIN]
    if not _SPREAD_DIGITS.match(head.decode("latin-1")):
        return head[:limit]
    masked = _masked(head, card_search.UNPARSED)
    # Masking may shorten the text, and must not bring a number that was cut in two into view.
    return masked[: max(0, len(masked) - _CUT_MARGIN) if len(head) < len(data) else None][:limit]


def mask_field(texts: pa.Array, name: str) -> pa.Array:
    """Mask a column of text. If it is named like a card, mistyped numbers are masked too."""
    return card_search.mask_column(texts, rule_for(name))


def rule_for(name: str) -> int:
    return card_search.CARD_FIELD if is_card_field(name) else card_search.ANY_TEXT


def _masked(data: bytes, rule: int) -> bytes:
    return bytes(card_search.mask_column(pa.array([data], pa.binary()), rule)[0].as_py())
