"""The labels of a replay: which records prove to be fraud, and when that became known."""

import glob
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from streamdet.config.schema import Config
from streamdet.config.units import parse_span
from streamdet.core.arrays import Bools, Ints
from streamdet.core.batch import Batch
from streamdet.core.errors import ConfigError, quote
from streamdet.core.labels import FRAUD, Labels
from streamdet.sources.columns import MissingColumn
from streamdet.sources.files.reader import Files
from streamdet.sources.frames import Frame
from streamdet.sources.spec import LabelsConfig
lazy from streamdet.features.keys import NO_SECRET, hash_texts, id_keys, with_keys
lazy from streamdet.sources.kafka.history import TopicHistory
lazy from streamdet.sources.labels import LabelReader, log_rejects, verdict_of

_BLANKS = ("", "null", "nan")

log = logging.getLogger(__name__)


class LabelOptions(NamedTuple):
    """What a run's options say of labels."""

    column: str | None = None
    path: Path | None = None
    delay: str | None = None
    time: str | None = None
    frame: pa.Table | None = None  # in place of `path`

    @property
    def are_listed(self) -> bool:
        return bool(self.path) or self.frame is not None

    @property
    def are_timed(self) -> bool:
        return bool(self.delay or self.time)


class KnownFraud:
    """Owns the labels that are listed in files or a topic, and hands each out before its time."""

    def __init__(self, config: Config, options: LabelOptions, encoding: str | None = None) -> None:
        _check(config, options)
        self._config, self._options, self._column = config, options, options.column
        delay = options.delay
        self._delay = parse_span("--label-delay", delay, zero=True).microseconds if delay else None
        listed = (
            _read_given(config, options, encoding)
            if options.are_listed
            else _read_configured(config)
        )
        self.is_scored = bool(options.column or options.are_listed or (listed and len(listed.ids)))
        self._fraud_keys = _fraud_keys(listed) if listed else np.empty(0, np.int64)
        self._timed = None  # in the order of their times
        self._rejects = listed.rejects if listed else ()
        if listed and listed.times is not None and (options.column or self._delay is None):
            self._timed = listed.take(np.argsort(listed.times, kind="stable"))
        self._handed_out = 0
        self.is_fed = self._delay is not None or self._timed is not None
        if self._rejects:
            log_rejects(self._rejects)
        if self._delay is not None and not self.is_scored:
            raise ConfigError("--label-delay needs labels; add --label or --labels")

    @property
    def config(self) -> Config:
        """The one to run: with `[labels]` if any are fed, and otherwise without the model."""
        config = self._config
        if self.is_fed:
            return replace(config, labels=config.labels or LabelsConfig())
        if config.model:
            log.info("the model is silent: add --label-delay to say when labels became known")
        return replace(config, labels=None, model=None)

    def is_fraud(self, batch: Batch) -> Bools:
        """The records must have their keys."""
        if self._column:
            return _labels_in(batch, self._column)
        return np.isin(id_keys(batch, self._config.fields.id, NO_SECRET), self._fraud_keys)

    def said_of(self, batch: Batch) -> list[bool | None]:
        """Whether each record is fraud. A file of labels does not vouch for those that it lacks."""
        if not self.is_scored:
            return [None] * len(batch)
        frauds = self.is_fraud(batch).tolist()
        return list(frauds) if self._column else [each or None for each in frauds]

    def due_before(self, batch: Batch | None) -> list[Labels]:
        """The labels to feed before a batch, or at the end of the input."""
        due, times = [], batch.times() if batch is not None else None
        if self._timed and self._timed.times is not None:
            end = len(self._timed.times)
            if times is not None:
                end = int(self._timed.times.searchsorted(times.max(initial=-(2**63)), "right"))
            due.append(self._timed.take(np.arange(self._handed_out, end)))
            self._handed_out = max(end, self._handed_out)
        if self._delay is not None and batch is not None and times is not None:
            field = self._config.fields.id
            keyed = batch if self._column else with_keys(batch, filter(None, [field]), NO_SECRET)
            rows = np.flatnonzero(self.is_fraud(keyed))
            ids = batch.take(rows).record_id_column(field)
            due.append(Labels(ids, np.full(len(rows), FRAUD), times[rows] + self._delay))
        if due:
            due[0], self._rejects = due[0]._replace(rejects=self._rejects), ()
        return [each for each in due if len(each.ids) or each.rejects]

    def check_found(self, frauds: int) -> None:
        """`frauds` of the judged records were listed as fraud."""
        if self._options.are_listed and not frauds:
            raise ConfigError("none of the ids of fraud in --labels is that of a judged record")
        if frauds < len(self._fraud_keys) and not self._column:
            log.warning(
                "only %d of the %d ids of fraud are those of judged records",
                frauds,
                len(self._fraud_keys),
            )


def _check(config: Config, options: LabelOptions) -> None:
    if options.column and options.are_listed:
        raise ConfigError("give --label or --labels, and not both")
    if options.time and (options.delay or not options.are_listed):
        raise ConfigError(
            "--label-time is a column of the --labels file, in place of --label-delay"
        )
    if options.are_timed and not config.fields.time:
        raise ConfigError("labels that come late need the records' time; name it with --time")
    if config.model and options.column and options.are_timed:
        used = [
            *config.model_keys,
            *config.model.numbers,
            *(f.field for f in config.features.values()),
        ]
        if options.column.casefold() in (name.casefold() for name in filter(None, used)):
            raise ConfigError(f"the label {quote(options.column)} is among the model's inputs")


def _read_configured(config: Config) -> Labels | None:
    if not (settings := config.labels):
        return None
    if settings.topic:
        reader = LabelReader(settings, config.fields.id)
        schema = reader.schema(config.fields.time_format).with_default_formats()
        return _read(reader, TopicHistory(settings.source, schema, None, None))
    paths = [path for each in settings.paths for path in sorted(glob.glob(each, recursive=True))]
    if settings.paths and not paths:
        log.warning("no file matches labels.paths")
    return _read_listed(config, settings, paths) if paths else None


def _read_given(config: Config, options: LabelOptions, encoding: str | None) -> Labels:
    settings = config.labels or LabelsConfig()
    given = [str(options.path)] if options.frame is None else options.frame
    settings = replace(
        settings, time=options.time or settings.time, encoding=encoding or settings.encoding
    )
    try:
        return _read_listed(config, settings, given)
    except MissingColumn as error:  # the file need not have all the columns of the config's
        named = {"id": settings.id, "verdict": settings.verdict}
        named |= {} if options.time else {"time": settings.time}
        lacking = {key: None for key, name in named.items() if name and error.lacks_any([name])}
        return _read_listed(config, replace(settings, **lacking), given)


def _read_listed(config: Config, settings: LabelsConfig, given: list[str] | pa.Table) -> Labels:
    reader, form = LabelReader(settings, config.fields.id), config.fields.time_format
    # The records' format settles the order of day and month. Any other shows in the values.
    schema = reader.schema(form if form in ("day-first", "month-first") else None)
    if isinstance(given, list):
        return _read(reader, Files(given, schema, settings.encoding))
    return _read(reader, Frame(given, schema))


def _read(reader: LabelReader, batches: Iterable[Batch]) -> Labels:
    return Labels.join(list(map(reader.read, batches)))


def _fraud_keys(labels: Labels) -> Ints:
    """The ids whose latest label is fraud."""
    times = np.zeros(len(labels.ids)) if labels.times is None else labels.times
    latest_first = np.argsort(times, kind="stable")[::-1]
    keys, places = np.unique(hash_texts(labels.ids, NO_SECRET)[latest_first, 0], return_index=True)
    frauds: Ints = keys[labels.verdicts[latest_first[places]] == FRAUD]
    return frauds


def _labels_in(batch: Batch, column: str) -> Bools:
    coded = batch.other_texts(column).fill_null("").dictionary_encode()
    meanings = []
    for text in coded.dictionary.to_pylist():
        if (verdict := verdict_of(text)) is None and text.casefold() not in _BLANKS:
            raise ConfigError(
                f"the label {quote(column)} has the value {quote(text)}; write fraud as 1, true or "
                "yes, and the rest as 0, false, no or nothing"
            )
        meanings.append(verdict == FRAUD)
    return np.array(meanings, np.bool_).take(np.asarray(coded.indices))
