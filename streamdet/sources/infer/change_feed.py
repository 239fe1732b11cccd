"""Finds a table's new rows in a change feed, as Debezium writes one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdet.core.errors import ConfigError, quote
from streamdet.sources.infer import vocabulary as words
from streamdet.sources.infer.profile import Column

# Created, or read in a snapshot. An update would count a payment again.
_NEW_ROWS: tuple[str, ...] = ("c", "r")
_BASE64 = r"^(?:[\w+/]{4}){0,4}(?:[\w+/]{2}==|[\w+/]{3}=)?$"
_FEW = 20  # values, as a column of words such as "card" and "cash" has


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
        if not own and field in by_name and f"{top}after" in by_name:
            raise ConfigError(
                "this change feed has its rows as text, or none; for MongoDB, flatten them with "
                "the transform ExtractNewDocumentState"
            )
        if not own:
            own = [name for name in names if not name.startswith((f"{top}__", "schema."))]
            field, inside = f"{top}__op", top
            if field not in by_name:
                field, values = f"{top}__deleted", ("false",)
        if field in by_name and by_name[field].mostly("^(?:[crudtm]|true|false)$"):
            ids, changes = by_name.get(f"{inside}id"), by_name[field].texts
            is_new = pc.is_in(changes, pa.array(values))
            if ids and _are_mostly_unseen(ids.texts, changes, is_new):
                is_new = pc.is_in(changes, pa.array(values := (*values, "u")))
                is_first = pc.equal(pc.index_in(ids.texts, ids.texts), np.arange(len(changes)))
                is_new = pc.and_(is_new, is_first)
            if not is_new.true_count:
                raise ConfigError(
                    "the first changes of this feed are no new rows, but only updates or deletes"
                )
            times = [f"{top}source.ts_ms", f"{top}__source_ts_ms", f"{top}__ts_ms"]
            kept = [
                Column(name, by_name[name].texts.filter(is_new), name.removeprefix(inside))
                for name in [*own, *filter(by_name.__contains__, times)]
            ]
            return ChangeFeed(kept, field, values)
    return None


def _are_mostly_unseen(ids: pa.Array, changes: pa.Array, is_new: pa.Array) -> bool:
    """Whether most updates are of rows that the feed has not shown, and so stand for them."""
    updated = ids.filter(pc.equal(changes, "u"))
    return bool(2 * pc.is_in(updated, ids.filter(is_new)).true_count < len(updated))


def refuse_encoded_amounts(columns: Sequence[Column]) -> None:
    """Raise if the column that is named most like an amount holds base64, as Kafka Connect's do."""
    fits = {column: column.weight(words.AMOUNT) for column in columns}
    for column, fit in fits.items():
        is_encoded = column.numbers is None and column.distinct > _FEW and column.mostly(_BASE64)
        if fit == max(fits.values()) > 0 and is_encoded and (fit > 2.5 or column.mostly(r"=$")):
            raise ConfigError(
                f"{quote(column.name)} holds decimals in base64, such as "
                f"{quote(column.values[0].as_py())}; set the connector's decimal.handling.mode to "
                '"string" or "double", or name another column with --amount'
            )
