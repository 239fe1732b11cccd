"""Writes one table of payments in the layouts that banks and payment processors use."""

import csv
import io
from datetime import datetime, timedelta

import numpy as np

SHOPS = ["Corner Bakery", "Rail; tickets", "Books, maps", "Garage 24", "Chemist"]
# For each language: the date, time of day, text, card, amount, debit, credit, balance and currency.
NAMES = [
    "Date,Time,Description,Card,Amount,Debit,Credit,Balance,Currency",
    "posted_on,time,memo,account,amt,money out,money in,running total,ccy",
    "Buchungstag,Uhrzeit,Text,Karte,Betrag,Soll,Haben,Saldo,Währung",
    "Päivä,Kello,Viesti,Kortti,Määrä,Otto,Pano,Tilillä,Valuutta",
    "日付,時刻,摘要,カード,金額,出金,入金,残高,通貨",
]
MONTHS = [
    "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec",
    "janv. févr. mars avr. mai juin juil. août sept. oct. nov. déc.",
    "Jan Feb Mrz Apr Mai Jun Jul Aug Sep Okt Nov Dez",
    "ene feb mar abr may jun jul ago sep oct nov dic",
    "sty lut mar kwi maja czerwca lipca sierpnia września października listopada grudnia",
]
DATES = (
    "%Y-%m-%d|%d.%m.%Y|%m/%d/%Y|%d/%m/%y|%y/%m/%d|%Y%m%d|%Y. %m. %d.|%d-{}-%y|%-d {} %Y|{} %-d, %Y"
)
CLOCKS = ["%H:%M:%S", "%I:%M:%S %p", "%H.%M.%S", "%H:%M:%S.000", "%H:%M:%S UTC"]
AROUND = ["{}", "{}", "${}", "{} €", "{} kr", "Rs. {}", "CHF {}", "{}\xa0zł", '="{}"']
MINUS = ["-{}", "-{}", "({})", "{}-", "\u2013{}", "\u2212{}", "{} CR", "{} H"]


def clean_payments(rng, count=80):
    """(time, shop, card, cents) over some weeks, with refunds and one huge payment."""
    start = datetime(2025, int(rng.integers(1, 13)), int(rng.integers(1, 29)))
    seconds = np.sort(rng.integers(45 * 86_400, size=count)).tolist()
    cents = (rng.lognormal(8, 0.9, count) * rng.choice([1, -1], count, p=[0.85, 0.15])).astype(int)
    cents[rng.integers(count)] = 7_654_321
    return [
        (start + timedelta(seconds=second), rng.choice(SHOPS), f"c{rng.integers(9)}", int(amount))
        for second, amount in zip(seconds, cents, strict=True)
    ]


def write_layout(rng, payments):
    """The file's text, and whether it shows times of day."""

    def pick(options):
        return options[rng.integers(len(options))]

    date, clock, text, card, amount, debit, credit, balance, currency = pick(NAMES).split(",")
    marks, around, minus = pick([",.", ".,", " ,", "'.", "_.", "_,"]), pick(AROUND), pick(MINUS)

    def money(cents):
        digits = f"{abs(cents) / 100:,.2f}".translate(str.maketrans(",.", marks)).replace("_", "")
        if around.startswith("="):
            return around.format(f"-{digits}" if cents < 0 else digits)
        return minus.format(around.format(digits)) if cents < 0 else around.format(digits)

    times, shops, cards, cents = zip(*payments, strict=True)
    form, months, clock_form = pick(DATES.split("|")), pick(MONTHS).split(), pick(CLOCKS)
    dates = [each.strftime(form).format(months[each.month - 1]) for each in times]
    clocks = [each.strftime(clock_form) for each in times]
    timing = pick(["date", "together", "apart", "parts"])
    groups = [[(text, shops)], [(card, cards)], [(date, dates)]]
    if timing == "together":
        groups[2] = [(date, [f"{a} {b}" for a, b in zip(dates, clocks, strict=True)])]
    elif timing == "apart":
        groups[2].append((clock, clocks))
    elif timing == "parts":
        parts = [(name, [getattr(t, name) for t in times]) for name in ("year", "month", "day")]
        groups[2] = [*parts, (clock, clocks)]
    is_split, unused = rng.random() < 0.4, pick(["", money(0)])
    if is_split:
        sides = [[money(abs(c)) if c * sign > 0 else unused for c in cents] for sign in (1, -1)]
        groups.append(list(zip((debit, credit), sides, strict=True))[:: pick([1, -1])])
    else:
        groups.append([(amount, list(map(money, cents)))])
    extras = [
        (balance, list(map(money, (9_000_000 - np.cumsum(cents)).tolist()))),
        (currency, ["EUR"] * len(cents)),
        ("api_version", ["2024-06-20"] * len(cents)),
        ("ref", [str(880_000 + n // 3) for n in range(len(cents))]),
    ]
    groups += [[each] for each in extras if rng.random() < 0.5]
    names, columns = zip(*(c for n in rng.permutation(len(groups)) for c in groups[n]), strict=True)
    rows, file = list(zip(*columns, strict=True))[:: pick([1, -1])], io.StringIO()
    case, has_header = pick([str, str.upper, str.lower]), rng.random() < 0.85
    title = [["Statement of account"], ["From", "01.01.2025"], []][: pick([0, 0, 3])]
    writer = csv.writer(
        file,
        delimiter=pick(",;\t|"),
        quoting=pick([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        lineterminator=pick(["\n", "\r\n"]),
    )
    writer.writerows([*([*title, list(map(case, names))] if has_header else []), *rows])
    return file.getvalue(), timing != "date"
