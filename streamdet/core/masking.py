"""Hides all but the last four digits of card numbers."""

import re

# Also valid for RE2. Thirteen to nineteen digits, together or in the groups that cards show.
CANDIDATE = r"[2-6][0-9]{3}(?:[0-9]{9,15}|[ -][0-9]{4,6}[ -][0-9]{4,5}(?:[ -][0-9]{1,4})?)"
WHOLE = r"^\s*(?:[0-9][ -]?){8,15}([0-9])[ -]?([0-9])[ -]?([0-9])[ -]?([0-9])(?:\.0)?\s*$"
FEWEST_DIGITS = 12
STARS = "*" * 12
WHOLE_MASKED = STARS + r"\1\2\3\4"

_IN_TEXT = re.compile(rf"(?<![0-9])(?<![0-9]\.){CANDIDATE}(?![0-9])")
_CARD_NAME = re.compile(r"card|karte|carte|tarjeta|(?<![a-z])(?:pan|cc|ccn|ccnum)(?![a-z])")
_DOUBLED = str.maketrans("0123456789", "0246813579")


def mask_cards(text: str) -> str:
    """Wherever a number has a card's form and check digit."""
    return _IN_TEXT.sub(_masked, text) if len(text) > 12 else text


def is_card_field(name: str) -> bool:
    return bool(_CARD_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def _masked(found: re.Match[str]) -> str:
    digits = re.sub("[ -]", "", found[0])
    if _has_check_digit(digits):
        return STARS + digits[-4:]
    # Fifteen digits in three groups, and then some other number.
    card, rest = found[0][:17], found[0][17:]
    is_card = card[11:12] in (" ", "-") and _has_check_digit(re.sub("[ -]", "", card))
    return STARS + card[-4:] + rest if is_card else found[0]


def _has_check_digit(digits: str) -> bool:
    doubled = digits[-2::-2].translate(_DOUBLED)
    return len(digits) > 12 and sum(map(int, digits[::-2] + doubled)) % 10 == 0
