"""The named fields of a JSON object as text, by way of the standard library."""

import json

NAMES = ("a", "b", "a.b", "a.b.a", "é", '"', "ab.", "b.é")


class Number(str):
    pass


class Pairs(list):
    pass


def refuse(word):
    raise ValueError(word)


def written(value):
    if isinstance(value, Pairs):
        return "{" + ",".join(f"{written(k)}:{written(v)}" for k, v in dict(value).items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(written, value)) + "]"
    if isinstance(value, Number):
        return "0" if value == "-0" else value
    return json.dumps(value, ensure_ascii=False)


def walk(value, path):
    """Each value with its dotted name, or None in a list, in the order in which they end."""
    if isinstance(value, Pairs):
        for key, inner in value:
            key.encode()  # a lone surrogate raises
            name = None if path is None else path + key
            yield from walk(inner, None if path is None else f"{name}.")
            yield name, inner
    elif isinstance(value, list):
        for inner in value:
            yield from walk(inner, None)
    elif isinstance(value, str):
        value.encode()


def fields_of(message):
    """A value or None for each of NAMES; or None, if the message is no JSON object."""
    try:
        top = json.loads(
            message.decode(),
            object_pairs_hook=Pairs,
            parse_float=Number,
            parse_int=Number,
            parse_constant=refuse,
        )
        found = {name: value for name, value in walk(top, "") if value is not None}
    except ValueError:
        return None
    texts = {n: v if isinstance(v, str) else written(v) for n, v in found.items() if n in NAMES}
    values = tuple(texts[name].encode() if name in texts else None for name in NAMES)
    return values if isinstance(top, Pairs) else None
