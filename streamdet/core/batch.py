"""Decoded records, as they pass from a source to the pipeline."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdet.core.arrays import Bools, Floats, Ints
from streamdet.core.formats import Decimal, TimeFormat

SECOND = 1_000_000  # times are whole microseconds since the Unix epoch
DAY = 86_400 * SECOND
KEY = "_key"  # the field that stands for a Kafka message's key
_MAX_TEXT_LENGTH = 1000  # so that no event is too large for a sink


class Layout(NamedTuple):
    """How some files differ from the others. A format that is None is the others' too."""

    made_of: Mapping[str, tuple[str, ...]]
    time_format: TimeFormat | None
    decimal: Decimal | None
    separator: str | None
    short_rows: bool


@dataclass(frozen=True)
class InputSchema:
    """The fields that a config names. As a rule, no other field is decoded."""

    numbers: tuple[str, ...]
    texts: tuple[str, ...] = ()
    time: str | None = None
    keys: tuple[str, ...] = ()  # the texts that verdicts depend on
    optional: tuple[str, ...] = ()  # the numbers that may be missing, and are then NaN
    lenient: tuple[str, ...] = ()  # those among them that are NaN too if they cannot be read
    dispensable: tuple[str, ...] = ()  # the texts that a file need not have
    id: str | None = None  # the text that rejected rows are known by
    extras: tuple[str, ...] = ()  # read as `others` are; for labels
    heading: str | None = None  # for a list that may have no header: what one of its cells matches
    time_format: TimeFormat | None = None
    time_format_key: str = "fields.time_format"  # for messages
    decimal: Decimal | None = None
    separator: str | None = None
    short_rows: bool = False  # a row may leave out its last fields
    amount: str | None = None
    # For a field that is not the column of its name: no column, another, a time's parts, or an
    # amount's debit and credit.
    made_of: Mapping[str, tuple[str, ...]] = frozendict()
    layouts: tuple[Layout, ...] = ()  # for the files that lack these columns
    mask: bool = True  # reject a row that has a card number in a numeric field
    others: bool = False  # all other fields too, as bytes; for `scan` and `init`
    with_key: bool = False  # and with them a message's key
    # Which of some faulty rows [filter] leaves out, given where each field could not be read.
    filtered_out: Callable[[Batch, Mapping[str, Bools]], Bools] | None = field(
        default=None, compare=False
    )

    @property
    def names(self) -> list[str]:
        time = filter(None, [self.time])
        return list(dict.fromkeys([*self.numbers, *self.texts, *time, *self.extras]))

    @property
    def columns(self) -> list[str]:
        """What a parser reads to make the fields."""
        return self._columns_of(self.names)

    @property
    def number_columns(self) -> list[str]:
        return self._columns_of(self.numbers)

    @property
    def needed(self) -> list[str]:
        """The columns that a file must have."""
        return self._columns_of(name for name in self.names if name not in self.dispensable)

    @property
    def variants(self) -> list[InputSchema]:
        """This one, and one for each other layout."""
        others = (
            replace(self, layouts=(), **{k: v for k, v in each._asdict().items() if v is not None})
            for each in self.layouts
        )
        return [self, *(replace(each, dispensable=each._shown) for each in others)]

    @property
    def _shown(self) -> tuple[str, ...]:
        """The texts that only pass into alerts."""
        deciding = {*self.keys, self.id, *self.made_of}
        return (*self.dispensable, *(name for name in self.texts if name not in deciding))

    def _columns_of(self, names: Iterable[str]) -> list[str]:
        return list(
            dict.fromkeys(part for name in names for part in self.made_of.get(name, [name]))
        )

    def with_label(self, label: str | None) -> InputSchema:
        return replace(self, extras=(label,)) if label else self

    def with_default_formats(self) -> InputSchema:
        """Fill in the formats for a live source, which cannot look ahead to infer them."""
        return replace(
            self, time_format=self.time_format or "iso8601", decimal=self.decimal or "plain"
        )


class Origin(NamedTuple):
    """A file or a topic's partition that records come from, and what its positions count."""

    path: str
    unit: str
    partition: int | None = None
    subfolder: str = ""  # the file's, below the folder that all the inputs share

    @property
    def name(self) -> str:
        """The same wherever the inputs lie, so that ids do not depend on their common folder."""
        if self.partition is None:
            return os.path.join(self.subfolder, os.path.basename(self.path))
        return f"{self.path}:{self.partition}"

    def record_id(self, position: int) -> str:
        """The id of a record that has none of its own."""
        return f"{self.name}:{position}"

    def describe(self, position: int) -> dict[str, str | int]:
        if self.partition is None:
            return {"file": self.path, self.unit: position}
        return {"topic": self.path, "partition": self.partition, self.unit: position}


class Origins(list[Origin]):
    """Numbers the origins, so that a record carries only its origin's number."""

    def __init__(self) -> None:
        self._numbers: dict[Origin, int] = {}

    def number(self, origin: Origin) -> int:
        if origin not in self._numbers:
            self._numbers[origin] = len(self)
            self.append(origin)
        return self._numbers[origin]


class Rejected(NamedTuple):
    """A row that cannot be read."""

    origin: int
    position: int
    reason: str
    before_row: int = 0  # where it stood among its batch's records
    record_id: str | None = None  # unmasked, so it is only ever compared
    is_filtered: bool = False  # what could be read fails [filter], so it is counted as filtered


@dataclass(frozen=True)
class Batch:
    """Records in columns: `origin`, `position`, `time`, then per field `number:`, `text:`,
    `key:` or `other:` and its name. The pipeline adds `sequence` and `clock`.
    """

    columns: pa.RecordBatch
    origins: Sequence[Origin]
    rejected: Sequence[Rejected] = ()
    starts_with_reread: bool = False  # its first record was judged before, when it was cut short

    def __len__(self) -> int:
        return int(self.columns.num_rows)

    @property
    def faults(self) -> list[Rejected]:
        """The rejected rows that are reported, as [filter] does not leave them out."""
        return [row for row in self.rejected if not row.is_filtered]

    def times(self) -> Ints | None:
        return self.columns["time"].to_numpy() if "time" in self.columns.schema.names else None

    def sequence(self) -> Ints:
        """Each record's place in the order of its state folder's records."""
        places: Ints = self.columns["sequence"].to_numpy()
        return places

    def clock(self) -> Ints:
        """The time of the state folder's clock as each record arrived."""
        times: Ints = self.columns["clock"].to_numpy()
        return times

    def numbers(self, field: str) -> Floats:
        values: Floats = self.columns[f"number:{field}"].to_numpy()
        return values

    def texts(self, field: str) -> pa.StringArray:
        return self.columns[f"text:{field}"]

    def shown_texts(self, field: str) -> list[str | None]:
        """A text field as events carry it: trimmed, cut short, and None where it is blank."""
        values = self.texts(field).to_numpy(zero_copy_only=False).tolist()
        return [(value and value.strip()[:_MAX_TEXT_LENGTH]) or None for value in values]

    def record_ids(self, id_field: str | None) -> list[str]:
        """Each record's id, or where it has none, its place in its source."""
        ids = self.shown_texts(id_field) if id_field else [None] * len(self)
        if all(ids):
            return list(map(str, ids))
        origins, positions = (
            self.columns[name].to_numpy().tolist() for name in ("origin", "position")
        )
        return [
            given or self.origins[origin].record_id(position)
            for given, origin, position in zip(ids, origins, positions, strict=True)
        ]

    def ids_at(self, rows: Ints, id_field: str | None) -> list[str]:
        """The `record_ids` of some rows, without copying their other fields."""
        names = ["origin", "position", *([f"text:{id_field}"] if id_field else [])]
        return Batch(self.columns.select(names).take(rows), self.origins).record_ids(id_field)

    def record_id_column(self, id_field: str | None) -> pa.StringArray:
        """As `record_ids`, for many records."""
        ids = pa.nulls(len(self), pa.string())
        if id_field:
            ids = pc.utf8_slice_codeunits(
                pc.utf8_trim_whitespace(self.texts(id_field)), 0, _MAX_TEXT_LENGTH
            )
            if not ids.null_count and pc.min(pc.binary_length(ids)).as_py():
                return ids
        coded = self.columns["origin"].dictionary_encode()
        names = pa.array([self.origins[n].name for n in coded.dictionary.to_pylist()], pa.string())
        positions = self.columns["position"].cast(pa.string())
        places = pc.binary_join_element_wise(names.take(coded.indices), positions, ":")
        return pc.if_else(pc.not_equal(ids, "").fill_null(False), ids, places)

    def partitions(self) -> Ints:
        """Each record's Kafka partition, or 0 for a file's."""
        numbers = np.array([origin.partition or 0 for origin in self.origins], np.int64)
        return numbers.take(np.asarray(self.columns["origin"]))

    def keys(self, field: str) -> Ints:
        """Two words per record that stand for a text field; zeros where it is blank."""
        column = self.columns[f"key:{field}"]
        words = np.frombuffer(column.buffers()[1], np.int64, 2 * len(column), 16 * column.offset)
        return np.require(words.reshape(-1, 2), requirements="W")

    @property
    def others(self) -> list[str]:
        names = self.columns.schema.names
        return [name.removeprefix("other:") for name in names if name.startswith("other:")]

    def other_texts(self, field: str) -> pa.StringArray:
        """One of the other fields as trimmed text, whatever its bytes are."""
        raw = self.columns[f"other:{field}"]
        try:
            texts = raw.cast(pa.string())
        except pa.ArrowInvalid:
            texts = pa.array(
                [value and value.decode(errors="replace") for value in raw.to_pylist()], pa.string()
            )
        return pc.utf8_trim_whitespace(texts)

    def blank_fields(self, fields: Sequence[str]) -> list[str]:
        """Those of these text fields that no record has."""
        return [field for field in fields if self.texts(field).null_count == len(self) > 0]

    def slice(self, start: int, end: int) -> Batch:
        last = end + (end == len(self))
        rejected = [
            row._replace(before_row=row.before_row - start)
            for row in self.rejected
            if start <= row.before_row < last
        ]
        return Batch(self.columns.slice(start, end - start), self.origins, rejected)

    def take(self, rows: Ints) -> Batch:
        return Batch(self.columns.take(rows), self.origins)

    def numbered_in(self, origins: Origins) -> Batch:
        """The same batch, with its origins as `origins` numbers them."""
        numbers = np.array([origins.number(origin) for origin in self.origins], np.int32)
        columns = self.columns.set_column(0, "origin", numbers[self.columns["origin"].to_numpy()])
        rejected = [row._replace(origin=int(numbers[row.origin])) for row in self.rejected]
        return Batch(columns, origins, rejected)

    @staticmethod
    def join(batches: Sequence[Batch]) -> Batch:
        origins = batches[-1].origins
        if any(batch.origins is not origins for batch in batches):
            origins = Origins()
            batches = [batch.numbered_in(origins) for batch in batches]
        return Batch(pa.concat_batches([batch.columns for batch in batches]), origins)
