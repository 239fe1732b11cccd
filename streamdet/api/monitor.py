"""`streamdet.Monitor`, the pipeline inside a program of the user's own."""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from typing import Any

import msgspec
import pyarrow as pa

from streamdet.api.backtest import USUAL_EVENTS, event_types
from streamdet.api.calls import GivenConfig, library_call, path_or_tables
from streamdet.config.load import load_config, parse_config
from streamdet.core.errors import ConfigError, StreamdetError
from streamdet.core.events import Event, event_type
from streamdet.core.labels import Labels
from streamdet.offline.record_scores import RecordScores
from streamdet.pipeline.pipeline import Pipeline
from streamdet.pipeline.step import Step, log_notices
from streamdet.sources.frames import Frame, Frames, as_table
from streamdet.sources.labels import LabelReader
from streamdet.sources.spec import LabelsConfig

_USUAL_EVENTS = (*USUAL_EVENTS.split(","), "drift", "label", "model")


class Monitor:
    """Judges records as they come, in memory. It opens no source, sink or state of its config.

    `config` is a path or a dict, and `events` are the types of event to return. With `scores`, it
    keeps every record's scores until the end. It is for one thread at a time.

    >>> rule = {"name": "large", "when": {"amount": {"min": 500}}}
    >>> monitor = Monitor({"features": {"amount": {"field": "amount"}}, "rule": [rule]})
    >>> [event["record_id"] for event in monitor.process([{"amount": 20}, {"amount": 900}])]
    ['frame:2']
    """

    def __init__(
        self, config: GivenConfig, *, events: Collection[str] = _USUAL_EVENTS, scores: bool = False
    ) -> None:
        with library_call():
            path, tables = path_or_tables(config)
            self._config = load_config(path) if path else parse_config(tables or {})
            self._kinds = event_types(events.split(",") if isinstance(events, str) else events)
        self._pipeline = Pipeline(self._config, {"alert", *self._kinds, *["scores"][:scores]})
        if self._config.window.scope == "partition":
            self._pipeline.open_scopes(["0"])  # so that a label may come before any record
        self._frames = Frames(schema := self._config.input_schema)
        self._fields = schema.columns
        self._scores = RecordScores(self._config) if scores else None
        self._events: list[Event] = []
        self._is_finished = False

    def process(self, records: Any) -> list[dict[str, Any]]:
        """Judge a pandas, polars or Arrow table or a list of dicts, in order; return the events.

        A bad row gives a `reject` event. If a table lacks a column, or a format is in doubt, it
        raises `ConfigError` and takes none of the rows.
        """
        with library_call():
            self._refuse_if_finished()
            for batch in list(self._frames.read(as_table(records, self._fields))):
                self._take(self._pipeline.process(batch))
        return self._new_events()

    def label(
        self,
        ids: str | int | Iterable[str | int],
        verdict: str | bool | Iterable[str | bool] = "fraud",
        time: datetime | str | None = None,
    ) -> None:
        """Give records a verdict, or one each: `fraud`, `honest`, or `open` to withdraw a label.

        They apply now, or once the records reach `time`. Their events come with the next call's.
        If one cannot be read, it raises `ValueError` and takes none.
        """
        with library_call():
            self._refuse_if_finished()
            if not self._config.labels:
                raise ConfigError("labels need [labels] or [model] in the config")
            if isinstance(ids, Mapping) or hasattr(ids, "columns"):
                raise TypeError("give the ids and the verdicts apart, each as a list or a column")
            listed = [ids] if isinstance(ids, str) or not isinstance(ids, Iterable) else list(ids)
            is_one = isinstance(verdict, str) or not isinstance(verdict, Iterable)
            verdicts = [verdict] * len(listed) if is_one else list(verdict)  # type: ignore[arg-type]
            if len(verdicts) != len(listed):
                raise ValueError(f"there are {len(listed):,} ids and {len(verdicts):,} verdicts")
            columns = {"id": listed, "verdict": verdicts, "time": [time] * len(listed)}
            settings = LabelsConfig(
                id="id", verdict="verdict", time=None if time is None else "time"
            )
            reader = LabelReader(settings, None)
            labels = Labels.join(list(map(reader.read, Frame(as_table(columns), reader.schema()))))
            if labels.rejects:
                raise ValueError(labels.rejects[0].reason)
            self._take(self._pipeline.label(labels))

    def finish(self) -> list[dict[str, Any]]:
        """End the input, and return the events that waited for a warm-up or a slide to end."""
        if not self._is_finished:
            self._is_finished = True
            with library_call():
                self._take(self._pipeline.finish())
        return self._new_events()

    @property
    def summary(self) -> dict[str, Any]:
        """The counts so far, and the radius and scales."""
        return msgspec.json.decode(self._pipeline.summary().as_json(), type=dict)

    @property
    def scores(self) -> pa.Table:
        """A row for each accepted record, as in a replay. It needs `scores=True`, and `finish`."""
        if not (self._scores and self._is_finished):
            raise StreamdetError("there are scores only with scores=True, and after finish()")
        return self._scores.table()

    def _refuse_if_finished(self) -> None:
        if self._is_finished:
            raise StreamdetError("this monitor has finished; make a new one")

    def _take(self, step: Step) -> None:
        log_notices(self._pipeline.run_jobs(step).notices)
        self._events += (e.event for e in step.events if event_type(e.event) in self._kinds)
        if self._scores:
            self._scores.add(step)

    def _new_events(self) -> list[dict[str, Any]]:
        events, self._events = self._events, []
        return msgspec.json.decode(msgspec.json.encode(events), type=list)
