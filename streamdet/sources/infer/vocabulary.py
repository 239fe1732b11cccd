"""The words that speak for and against each role, where they occur in a column's name."""

from collections.abc import Mapping, Sequence

_SHORTEST_PART = 5


def weight(words: Sequence[str], weights: Mapping[str, float]) -> float:
    """The strongest word for, less the strongest against. Longer ones also count inside others."""
    joined = "".join(words)
    found = [
        value
        for word, value in weights.items()
        if word in words or word == joined or (_counts_inside(word, value) and word in joined)
    ]
    favoured = any(word in TRANSACTION for word in words) and max(found, default=0) > 0
    return max([0, *found]) + min([0, *found]) + favoured / 2


def is_code(words: Sequence[str]) -> bool:
    return any(word in _CODES.split() for word in words)


def _counts_inside(word: str, value: float) -> bool:
    """Whether a word also counts inside others, as "count" must not in "account"."""
    return word in ("card", "date") or len(word) >= _SHORTEST_PART + (value < 0)


def _weights(*groups: tuple[float, str]) -> dict[str, float]:
    return {word: value for value, words in groups for word in words.split()}


_CODES = "id no nr num number code ref reference key index zip postcode mcc phone"

TRANSACTION = {
    *("transaction", "trans", "txn", "tx", "trx", "payment", "order", "event", "record"),
    *("purchase", "opération", "operation", "operación", "buchungstag"),
}
PAID = {"original", "orig", "foreign", "local", "source", "fx"}
BILLED = {"billing", "billed", "converted", "settlement", "settled", "base", "home"}
WITH_OR_WITHOUT = {"excl", "ex", "exc", "excluding", "incl", "inc", "including", "inkl", "before"}
LABEL = _weights((1, "fraud class label target chargeback anomaly outlier laundering"))
TIME = _weights(
    (2, "time timestamp ts date datetime dt datum fecha zeit data created epoch at when"),
    (2, "buchungstag occurred"),
    (-3, "posted post posting settled settlement clearing value valuta valeur wertstellung"),
    (-4, "updated modified statement load loaded import imported export extract report"),
    (-10, "birth dob born expiry expires expiration due opened open signup since issue issued"),
    (-10, "days hours id version duration"),
)
CLOCK = _weights((1, "time timestamp ts dt seconds"), (-1, "hour day days month year of local"))
DATE_PARTS = [(["year"], ["jahr"]), (["month"], ["monat"]), (["day"], ["tag"])]
TIMES_OF_DAY = [[word] for word in ("time", "zeit", "uhrzeit", "heure", "hora", "ora", "tijd")]
ZONE = _weights((1, "zone timezone tz zeitzone offset"))
CREDIT = _weights(
    (
        1,
        "credit credits crédit cr in inflow deposit deposits received haben gutschrift eingang bij",
    ),
    (
        -1,
        "debit debits débit dr out outflow withdrawal withdrawals spent soll belastung ausgang af",
    ),
)
AMOUNT = _weights(
    (4, "amount amt betrag montant importe importo bedrag belopp beloeb kwota monto valor"),
    (3, "total spend spent paid gross brutto ttc sum summe umsatz charge expenditure"),
    (2, "value price cost net netto debit withdrawal payment purchase sales revenue preis prix"),
    (2, "cents out débit soll"),
    (-0.75, "original orig foreign credit in"),
    (-3.5, "vat tax gst tva iva btw mwst ust steuer fee fees gebühr tip discount commission"),
    (-3.5, "shipping handling insurance versicherung refund refunded cashback interest"),
    (-2.5, "unit avg average mean max min previous"),
    (-10, f"{_CODES} count qty quantity balance saldo limit rate date time year month day hour"),
    (-10, "type status method flag lat lon lng long latitude longitude age pop score version"),
)
ENTITY = _weights(
    (4, "card pan cc karte carte tarjeta cardholder"),
    (3, "customer cust client account acct user kunde konto cliente iban wallet"),
    (2, "holder member payer sender buyer employee nameorig originator"),
    (-1.5, "last suffix name"),
    (-10, "type brand scheme network present country city state zip age gender status limit level"),
    (-10, "balance date merchant acceptor expiry bin issuer class category currency entry mode"),
    (-10, "code description desc agent segment supplier vendor to dest receiver"),
    (-10, "gl l ledger nominal expense"),
)
ID = _weights(
    (2, "id uuid guid uniqueref transactionid txid txnid"),
    (1, "ref reference unique no nr num number referenz"),
    (-10, "merchant terminal supplier vendor customer card account user device phone date"),
)
CURRENCY = _weights(
    (3, "currency ccy curr cur währung waehrung devise moneda divisa"), (-10, "rate amount amt")
)
CURRENCY_CODE = (
    "^(?i:USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|INR|BRL|MXN|ZAR|SGD|HKD|KRW"
    "|TRY|AED|IDR|THB|NGN)$"
)
KEPT = _weights(
    (3, "merchant supplier vendor payee händler"),
    (2, "terminal category shop store"),
    (-10, "lat lon lng long latitude longitude"),
)
VERDICT = _weights(
    (4, "verdict outcome label decision disposition resolution"),
    (3, "fraud class target result confirmed review finding"),
    (2, "chargeback status"),
    (-10, f"{_CODES} time date at on by amount amt reason type kind scenario score note comment"),
)
KEY = _weights(
    (4, "merchant supplier vendor payee händler terminal shop store acceptor seller pos"),
    (3, "category mcc device ip beneficiary receiver recipient counterparty"),
    (2, "country channel bin type mode"),
    (1, _CODES),
)
MEASURE = _weights((1, "score risk count qty quantity distance age pop rate ratio balance limit"))
# What is personal, is known only afterwards, or tells the time or the card.
NO_INPUT = _weights(
    (1, "gender sex race religion ethnicity nationality job first last street address email phone"),
    (
        1,
        "status outcome verdict decision result dispute disputed refunded reported review reviewed",
    ),
    (1, "time date day days week month year hour seconds epoch unix step dob birth"),
    (1, "lat lon lng long latitude longitude"),
)
