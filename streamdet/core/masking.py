"""Hides all but the last four digits of card numbers."""

import re

FEWEST_DIGITS, MOST_DIGITS = 12, 19
STARS = "*" * 12
_GAP = "[-. \u00a0\u202f]{1,2}"

# These are for RE2. Text without a CANDIDATE has no card number.
CANDIDATE = f"[2-6][0-9]{{3}}(?:[0-9]{{9}}|{_GAP}[0-9]{{4,6}}{_GAP}[0-9]{{4}})"
WHOLE = rf"^\s*(?:[0-9](?:{_GAP})?){{8,15}}" + f"([0-9])(?:{_GAP})?" * 3 + r"([0-9])(?:\.0)?\s*$"
WHOLE_MASKED = STARS + r"\1\2\3\4"

_RUN = re.compile(f"[0-9]+(?:{_GAP}[0-9]+)*")
_FRACTION = re.compile(r"[0-9]+\.[0-9]{2,}")
_GROUPINGS = ([4, 4, 4, 4], [4, 6, 5], [4, 6, 4], [4, 4, 4, 4, 3], [4, 4, 5])
_CARD_NAME = re.compile(r"card|karte|carte|tarjeta|(?<![a-z])(?:pan|cc|ccn|ccnum)(?![a-z])")
_DOUBLED = str.maketrans("0123456789", "0246813579")


def mask_cards(text: str) -> str:
    """Wherever a number has a card's form and check digit."""
    return _RUN.sub(_masked, text) if len(text) > FEWEST_DIGITS else text


def is_card_field(name: str) -> bool:
    return bool(_CARD_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def _masked(run: re.Match[str]) -> str:
    """A card's number may stand among others, such as a date."""
    if len(run[0]) <= FEWEST_DIGITS or _FRACTION.fullmatch(run[0]):
        return run[0]
    parts = re.split(f"({_GAP})", run[0])  # digits, and between them the gaps
    groups, hidden = parts[::2], set[int]()
    for first, group in enumerate(groups):
        for sizes in ([len(group)], *_GROUPINGS):
            own = groups[first : first + len(sizes)]
            if list(map(len, own)) == sizes and _is_card(digits := "".join(own).lstrip("0")):
                hidden.update(range(2 * first, last := 2 * (first + len(sizes) - 1)))
                parts[last] = STARS + digits[-4:]
    return "".join(part for place, part in enumerate(parts) if place not in hidden)


def _is_card(digits: str) -> bool:
    if not FEWEST_DIGITS < len(digits) <= MOST_DIGITS or digits[0] not in "23456":
        return False
    return sum(map(int, digits[::-2] + digits[-2::-2].translate(_DOUBLED))) % 10 == 0
