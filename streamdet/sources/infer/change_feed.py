"""Finds a table's new rows in a change feed, as Debezium writes one."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from streamdet.core.errors import ConfigError, quote
from streamdet.sources.infer import vocabulary as words
from streamdet.sources.infer.profile import Column

# Created, or read in a snapshot. An update would count a payment again.
_NEW_ROWS: tuple[str, ...] = ("c", "r")
_BASE64 = r"^(?:[\w+/]{4})*(?:[\w+/]{2}==|[\w+/]{3}=)?$"
_PLAINLY_AN_AMOUNT = 3


class ChangeFeed(NamedTuple):
    columns: list[Column]  # the table's own, of new rows only; then the time of the change
    field: str  # of which the filter needs...
    values: tuple[str, ...]  # ...one of these


def find_change_feed(columns: Sequence[Column]) -> ChangeFeed | None:
    """In an envelope, with or without its schema, or flattened by ExtractNewRecordState."""
    by_name = {column.name: column for column in columns}
    for top in ("", "payload."):
        names = [name for name in by_name if name.startswith(top)]
        own = [name for name in names if name.startswith(f"{top}after.")]
        field, values, inside = f"{top}op", _NEW_ROWS, f"{top}after."
        if not own:
            own = [name for name in names if not name.startswith((f"{top}__", "schema."))]
            field, inside = f"{top}__op", top
            if field not in by_name:
                field, values = f"{top}__deleted", ("false",)
        if field in by_name and by_name[field].mostly("^(?:[crudtm]|true|false)$"):
            is_new = pc.is_in(by_name[field].texts, pa.array(values))
            times = [f"{top}source.ts_ms", f"{top}__source_ts_ms", f"{top}__ts_ms"]
            kept = [
                Column(name, by_name[name].texts.filter(is_new), name.removeprefix(inside))
                for name in [*own, *filter(by_name.__contains__, times)]
            ]
            return ChangeFeed(kept, field, values)
    return None


def refuse_encoded_amounts(columns: Sequence[Column]) -> None:
    for column in columns:
        is_amount = words.weight(column.words, words.AMOUNT) >= _PLAINLY_AN_AMOUNT
        is_padded = pc.ends_with(column.values, "=").true_count
        if is_amount and is_padded and column.numbers is None and column.mostly(_BASE64):
            raise ConfigError(
                f"{quote(column.name)} holds decimals in base64, such as "
                f"{quote(column.values[0].as_py())}; set the connector's decimal.handling.mode to "
                '"string" or "double", or name another column with --amount'
            )
