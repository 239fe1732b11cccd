"""Finds the columns that a config names among a table's headings."""

from collections import Counter
from collections.abc import Iterable, Sequence

from streamdet.core.batch import InputSchema
from streamdet.core.errors import ConfigError, suggest

MAX_COLUMNS = 2000


class MissingColumn(ConfigError):
    header: Sequence[str] = ()

    def lacks_any(self, names: Iterable[str]) -> bool:
        return not set(map(plain_name, names)) <= set(map(plain_name, self.header))


def column_index(name: str, header: Sequence[str]) -> int:
    """Where a field is: the column of that very name, or else of that name in another case."""
    places = [place for place, column in enumerate(header) if column == name] or [
        place for place, column in enumerate(header) if plain_name(column) == plain_name(name)
    ]
    if not places and plain_name(name) in (
        numbered := list(map(plain_name, numbered_repeats(header)))
    ):
        return numbered.index(plain_name(name))
    if not places:
        error = MissingColumn(f"there is no column {name!r}; {suggest(name, filter(None, header))}")
        error.header = header
        raise error
    if len(places) > 1:
        raise ConfigError(f"{len(places)} columns are named {name!r}; the first is '{name}#1'")
    return places[0]


def column_places(schema: InputSchema, header: Sequence[str]) -> dict[str, int]:
    """Where the layout's fields are; with `others`, also each other column that has a name."""
    if schema.others and not schema.names and sum(map(bool, header)) > MAX_COLUMNS:
        raise ConfigError(
            f"it is past the limit of {MAX_COLUMNS:,} columns to guess among; name them in a config"
        )
    present, needed = {*map(plain_name, [*header, *numbered_repeats(header)])}, schema.needed
    names = (name for name in schema.columns if name in needed or plain_name(name) in present)
    places = {name: column_index(name, header) for name in names}
    taken = set(places.values())
    for place, name in enumerate(numbered_repeats(header[:MAX_COLUMNS]) if schema.others else ()):
        if name and place not in taken:
            places.setdefault(name, place)
    return places


def numbered_repeats(header: Sequence[str]) -> list[str]:
    """The headings, with those that repeat told apart as `Account#1` and `Account#2`."""
    totals, seen, names = Counter(header), Counter[str](), []
    for name in header:
        seen[name] += 1
        names.append(f"{name}#{seen[name]}" if name and totals[name] > 1 else name)
    return names


def has_columns(schema: InputSchema, header: Sequence[str]) -> bool:
    return {*map(plain_name, schema.needed)} <= {
        *map(plain_name, [*header, *numbered_repeats(header)])
    }


def variant_for(schema: InputSchema, header: Sequence[str]) -> InputSchema:
    """The first layout whose columns are all there, or else the usual one."""
    return next((each for each in schema.variants if has_columns(each, header)), schema)


def plain_name(name: str) -> str:
    return " ".join(name.casefold().split())
