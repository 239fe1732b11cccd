"""Card numbers in every spelling, and a naive search for them. Nothing here imports the product."""

import re

GAPS = [" ", "-", ".", " - ", "_", "/", "\u2013", "\t", "\xa0", "\u202f", "  "]


def passes_luhn(digits):
    doubled = [sum(divmod(int(d) * (1 + n % 2), 10)) for n, d in enumerate(reversed(digits))]
    return sum(doubled) % 10 == 0


def card_number(rng):
    prefix, length = [("4", 16), ("51", 16), ("2221", 16), ("37", 15), ("62", 19)][rng.integers(5)]
    body = prefix + "".join(map(str, rng.integers(10, size=length - len(prefix) - 1)))
    return next(body + check for check in "0123456789" if passes_luhn(body + check))


def spellings(number):
    cuts = [0, 4, 10, 15] if len(number) == 15 else [0, 4, 8, 12, 16, 19]
    groups = [number[a:b] for a, b in zip(cuts, cuts[1:]) if number[a:b]]  # noqa: B905, RUF007
    spelt = [number, *(gap.join(groups) for gap in GAPS), f"{number}.00", f"{number} 12/29"]
    spelt += [f"{number}=29121010000", f"{int(number):,}", " ".join(number), f"ref:{number};x"]
    spelt += [f"{number[0]}.{number[1:]}e+{len(number) - 1}"]
    if len(number) < 19:
        spelt += [f"{number}1229", f"{number}12/29", " ".join(groups) + "1229"]
    return spelt


def leaked(numbers, data):
    """The numbers of which twelve digits can be read in `data`, whatever stands between them."""
    text = re.sub(rb"\\u[0-9a-f]{4}|\\x[0-9a-f]{2}|&#\d+;", b"", data)
    digits = re.sub(rb"[^0-9*]", b"", text).decode()
    return [number for number in numbers if number[:12] in digits or number[-12:] in digits]
