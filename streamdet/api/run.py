"""`streamdet.replay`, and the run that it returns."""

import html
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from streamdet.api.backtest import USUAL_EVENTS, Backtest, Options
from streamdet.api.calls import FilePath, GivenConfig, library_call, path_or_tables
from streamdet.config.endpoints import check_encoding
from streamdet.config.load import read_tables
from streamdet.core.batch import Batch
from streamdet.core.errors import ConfigError
from streamdet.core.events import Emitted, Reject, short_place
from streamdet.offline.evaluation.known_fraud import LabelOptions
from streamdet.offline.inputs import FORMATS, ROLES, Input
from streamdet.offline.record_scores import RecordScores
from streamdet.pipeline.pipeline import Pipeline
from streamdet.pipeline.step import Step
from streamdet.sources.frames import as_table, is_column

_REPORT_HEIGHT = 800  # pixels


def replay(
    data: Any = None,
    config: GivenConfig | None = None,
    *,
    id: str | None = None,
    time: str | Sequence[str] | None = None,
    entity: str | None = None,
    amount: str | None = None,
    debit: str | None = None,
    credit: str | None = None,
    currency: str | None = None,
    time_format: str | None = None,
    decimal: Literal[".", ","] | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    label: str | None = None,
    labels: Any = None,
    label_delay: str | timedelta | None = None,
    label_time: str | None = None,
    order: Literal["time", "arrival"] | None = None,
    events: str | Collection[str] = USUAL_EVENTS,
    out: FilePath | None = None,
    summary: FilePath | None = None,
    report: FilePath | None = None,
    scores: FilePath | None = None,
    from_: str | None = None,
    until: str | None = None,
    speed: float | None = None,
    sinks: bool = False,
) -> Run:
    """Run history through the whole pipeline, as `streamdet replay` does.

    `data` is a pandas, polars or Arrow table, a list of dicts, or one or more paths; without it,
    the config's topic is read. `config` is a path or a dict, and is guessed if it is left out. The
    keywords are the command's options, and `labels` may also be a table or a list of ids of fraud.

    Raises `ConfigError` if the config or a keyword does not fit the data, `StreamdetError` if the
    data cannot be read at all, and `OSError` if a file cannot be opened. A bad row is a reject.
    """
    with library_call():
        if decimal not in (None, ".", ",") or order not in (None, "time", "arrival"):
            raise ConfigError('decimal must be "." or ",", and order "time" or "arrival"')
        named = (id, time, entity, amount, debit, credit, currency, time_format, decimal, separator)
        if any(
            is_column(each) and not (each is time and isinstance(each, list | tuple))
            for each in (*named, label)
        ):
            raise TypeError("a column is given by its name, and not by its values")
        if isinstance(data, Iterator) and not hasattr(data, "__arrow_c_stream__"):
            data = list(data)
        given = Input(
            paths := _paths_in(data),
            dict(zip((*ROLES, *FORMATS), named, strict=True)),
            encoding and check_encoding("encoding", encoding),
            *path_or_tables(config),
            frame=None if paths or data is None else as_table(data),
        )
        options = Options(
            from_,
            until,
            _path(out),
            events if isinstance(events, str) else ",".join(events),
            *(_path(summary), _path(report), _path(scores)),
            *(order, speed, sinks),
        )
        known = _label_options(label, labels, label_delay, label_time)
        return Run(given, Backtest(given, known, options, keeps_report=True))


class Run:
    """The results of a replay. In a notebook, it shows as the report."""

    def __init__(self, given: Input, backtest: Backtest) -> None:
        self._backtest, self._events = backtest, _Events({*backtest.kinds, "reject"})
        # Scoring every record takes as long again, so it waits until the scores are asked for.
        if backtest.known.is_scored:
            backtest.scores = backtest.scores or RecordScores(backtest.config)
        self._batches, self._alerted = list[Batch](), _Alerted()
        kept = None if backtest.scores else self._batches
        backtest.run(nullcontext(self._events), gatherers=[self._alerted], kept=kept)
        backtest.raise_if_refused()
        self.summary: dict[str, Any] = msgspec.json.decode(backtest.summary.as_json())
        """The counts, the radius and scales, and with labels the quality: as `--summary` writes."""
        self.config = _tables_of(given, backtest)
        """The config that was run, with the formats that were found; `Monitor` takes it."""

    @cached_property
    def alerts(self) -> pa.Table:
        """A row for each alert, in the order of the records. One record may have several."""
        alerted = self._backtest.alerted
        return alerted.table(
            [each._replace(alerts=[alert]) for each in alerted.in_order() for alert in each.alerts]
        )

    @cached_property
    def scores(self) -> pa.Table:
        """A row for each accepted record, in the order judged: as `--scores` writes."""
        with library_call():
            return (self._backtest.scores or self._scored_now()).table()

    @cached_property
    def rejects(self) -> pa.Table:
        """The `source` and `reason` of each row that could not be read."""
        rejects = [each for each in self._events.listed if isinstance(each, Reject)]
        columns = {
            "source": [short_place(each.source) for each in rejects],
            "reason": [each.reason for each in rejects],
        }
        return pa.table(columns, pa.schema(dict.fromkeys(columns, pa.string())))

    @cached_property
    def events(self) -> list[dict[str, Any]]:
        """Those of the types that `events` named, as the command writes them."""
        listed = msgspec.json.decode(msgspec.json.encode(self._events.listed))
        return [each for each in listed if each["type"] in self._backtest.kinds]

    def __repr__(self) -> str:
        counts = (f"{name} {self.summary[name]:,}" for name in ("read", "rejected", "alerts"))
        return f"<streamdet run: {', '.join(counts)}>"

    def _repr_html_(self) -> str:
        # In a frame, so that its styles and the notebook's stay apart.
        with library_call():
            page = html.escape(self._backtest.html())
        style = f"width: 100%; height: {_REPORT_HEIGHT}px; border: 0"
        return f'<iframe title="streamdet report" style="{style}" srcdoc="{page}"></iframe>'

    def _scored_now(self) -> RecordScores:
        """Judge the records again for their distance scores. The alerts are known by now."""
        config = self._backtest.config
        scores = RecordScores(config)
        pipeline = Pipeline(replace(config, lof=None, audit=None), {"scores"})
        for batch in [*self._batches, None]:
            step = pipeline.finish() if batch is None else pipeline.process(batch)
            scores.add(replace(pipeline.run_jobs(step), alerted=[]))
        scores.add(self._alerted.step)
        self._batches = []
        return scores


class _Events:
    def __init__(self, kinds: set[str]) -> None:
        self.kinds, self.listed = kinds, list[object]()

    def write(self, emitted: Sequence[Emitted]) -> None:
        self.listed += (each.event for each in emitted)


class _Alerted:
    def __init__(self) -> None:
        self.step = Step()

    def add(self, step: Step) -> None:
        self.step.alerted += step.alerted


def _tables_of(given: Input, backtest: Backtest) -> dict[str, Any]:
    if given.config_path:
        tables = read_tables(given.config_path)
    else:
        tables = given.tables or given.guessed_tables(model=bool(backtest.config.model))
    formats = getattr(backtest.history, "formats", None)  # a topic's are never inferred
    return tables | {"fields": tables.get("fields", {}) | (formats.settings if formats else {})}


def _path(path: FilePath | None) -> Path | None:
    return None if path is None else Path(path)


def _paths_in(data: Any) -> tuple[str, ...]:
    listed = data if isinstance(data, list | tuple) else [data]
    is_paths = all(isinstance(each, str | os.PathLike) for each in listed)
    return tuple(map(os.fspath, listed)) if is_paths else ()


def _label_options(
    column: str | None, labels: Any, delay: str | timedelta | None, time: str | None
) -> LabelOptions:
    if delay is not None and not isinstance(delay, str):
        delay = f"{np.timedelta64(delay) / np.timedelta64(1, 's'):.6f}s"
    if labels is None or isinstance(labels, str | os.PathLike):
        return LabelOptions(column, _path(labels), delay, time)
    if not hasattr(labels, "columns") and not isinstance(labels, Mapping):
        labels = list(labels)
        if not any(isinstance(each, Mapping) for each in labels):
            if len(labels) > 2 and set(labels) <= {0, 1}:
                raise ConfigError("labels= takes ids; for a column of 0 and 1, name it in label=")
            labels = {"id": labels}
    return LabelOptions(column, None, delay, time, as_table(labels))
