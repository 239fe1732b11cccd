"""One replay, from its options to its files. The command and `streamdet.replay` both run it."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from pathlib import Path
from typing import NamedTuple, Protocol, get_args

from streamdet.core.errors import ConfigError, StreamdetError, suggest
from streamdet.core.result_files import ResultFiles
from streamdet.offline.inputs import Input
lazy from streamdet.config.schema import Config
lazy from streamdet.config.units import rate_of
lazy from streamdet.core.batch import Batch
lazy from streamdet.core.events import EventType
lazy from streamdet.offline.alerted_records import AlertedRecords
lazy from streamdet.offline.evaluation.evaluator import Evaluator
lazy from streamdet.offline.evaluation.known_fraud import LabelOptions
lazy from streamdet.offline.pacing import paced
lazy from streamdet.offline.record_scores import RecordScores
lazy from streamdet.offline.replay import Readable, Replay, ShowProgress, refuse_unusable
lazy from streamdet.offline.table_files import SUFFIXES, encode_table, table_suffix
lazy from streamdet.pipeline.pipeline import Pipeline
lazy from streamdet.pipeline.step import Step
lazy from streamdet.sinks.direct import Configured, JsonLines, Receiver, deliver
lazy from streamdet.sources.kafka.history import TopicHistory
lazy from streamdet.state.overwrites import refuse_overwriting
lazy from streamdet.web.replay_report import ReplayReport

USUAL_EVENTS = "alert,reject,audit"


class Options(NamedTuple):
    """Those of `streamdet replay` that are not about its input or its labels."""

    since: str | None
    until: str | None
    out: Path | None
    events: str
    summary_path: Path | None
    report: Path | None
    scores: Path | None
    order: str | None
    speed: float | None
    use_sinks: bool


class Gatherer(Protocol):
    def add(self, step: Step) -> None: ...


class Backtest:
    """Owns a replay's config and what is gathered from its steps."""

    def __init__(
        self, given: Input, labels: LabelOptions, options: Options, *, keeps_report: bool = False
    ) -> None:
        """Check the options. With `keeps_report`, `html` works without a file to write it to."""
        self._options, self.kinds = options, event_types(options.events.split(","))
        connecting = options.use_sinks or not given.names
        self.config, self.known = config, known = given.with_labels(labels, connecting=connecting)
        self.history = _history(given, config, labels.column, options)
        self._suffix = table_suffix(options.out)
        self._check()
        self._read = [given.config_path, labels.path, *given.paths]
        self._names = given.names or [str(config.source.topic)]
        self._is_sorted = given.is_sorted(config, options.order)
        self._is_reported = keeps_report or bool(options.report)
        self._evaluator = Evaluator(config, known)
        self.alerted = AlertedRecords(config, known)
        self.scores = RecordScores(config) if options.scores else None
        self.refused = 0  # events that the sinks would not take

    def run(
        self,
        receiver: AbstractContextManager[Receiver] | None,
        progress: AbstractContextManager[ShowProgress | None] | None = None,
        gatherers: Sequence[Gatherer] = (),
        kept: list[Batch] | None = None,
    ) -> None:
        """Set `pipeline` and `summary`, and write the files. `kept` gets the batches, in order."""
        options, config = self._options, self.config
        written = [options.out, options.summary_path, options.report, options.scores]
        refuse_overwriting(written, self._read, config, to_sinks=options.use_sinks)
        with ResultFiles(written) as files:
            with ExitStack() as stack:
                configured = [stack.enter_context(closing(each)) for each in self._sinks()]
                receivers: list[Receiver] = [*configured]
                if options.out and not self._suffix:
                    receivers.append(JsonLines(files[options.out], self.kinds))
                if receiver:
                    receivers.append(stack.enter_context(receiver))
                show = stack.enter_context(progress or nullcontext())
                replay = stack.enter_context(Replay(self.history, self._is_sorted, show))
                batches = replay.batches if kept is None else _keeping(replay.batches, kept)
                self._judge(replay, batches, receivers, gatherers)
            self.refused, self.summary = sum(s.refused for s in configured), self.pipeline.summary()
            refuse_unusable(self.summary, self.pipeline.first_reject)
            self.summary.quality = self._evaluator.quality() if self.known.is_scored else None
            self._write(files)

    def html(self) -> str:
        return self._report.html(self._names, self.pipeline, self.summary, self._evaluator.days)

    def raise_if_refused(self) -> None:
        if self.refused:
            raise StreamdetError(f"the sinks refused {self.refused:,} events, and took the others")

    def _check(self) -> None:
        options = self._options
        if options.speed is not None and not options.speed > 0:
            raise ConfigError("--speed must be above 0")
        if options.speed and not self.config.fields.time:
            raise ConfigError("--speed needs fields.time in the config")
        if options.scores and options.scores.suffix.lower() not in SUFFIXES:
            raise ConfigError("--scores writes a file that ends in .parquet, .csv or .xlsx")
        if self._suffix and not self.kinds <= set(USUAL_EVENTS.split(",")):
            raise ConfigError(
                f"a {self._suffix} file has only the alerted records; for --events, write .jsonl"
            )

    def _sinks(self) -> Iterator[Configured]:
        fields = self.config.fields
        for sink in self.config.sinks if self._options.use_sinks else ():
            yield Configured(sink, rate_of(sink), fields.entity, bool(fields.time))

    def _judge(
        self,
        replay: Replay,
        batches: Iterable[Batch],
        receivers: Sequence[Receiver],
        more: Sequence[Gatherer],
    ) -> None:
        wanted = {"alert", *(kind for each in receivers for kind in each.kinds)}
        gatherers = [*more, *filter(None, [self.scores])]
        if self.scores or self.known.is_scored:
            wanted.add("scores")
        if self._is_reported or self.known.is_scored:
            gatherers.append(self._evaluator)
        if self._is_reported or self._suffix:
            gatherers.append(self.alerted)
        if self._is_reported:
            wanted.add("drift")
            self._report = ReplayReport(self.alerted)
            gatherers.append(self._report)
        # Only now, so that numba loads while the files are being read.
        self.pipeline = Pipeline(self.config, wanted)
        if speed := self._options.speed:
            batches = paced(batches, speed, self.config.window.max_jump_microseconds)
        for step in replay.steps(self.pipeline, batches, known=self.known):
            deliver(step.events, receivers)
            for each in gatherers:
                each.add(step)

    def _write(self, files: ResultFiles) -> None:
        options = self._options
        if options.out and self._suffix:
            table = self.alerted.table(self.alerted.in_order())
            files[options.out].write(encode_table(table, self._suffix))
        if options.report:
            files[options.report].write(self.html().encode())
        if options.scores and self.scores:
            suffix = options.scores.suffix.lower()
            files[options.scores].write(encode_table(self.scores.table(), suffix))
        if options.summary_path:
            files[options.summary_path].write(self.summary.as_json())


def event_types(listed: Collection[str]) -> set[str]:
    kinds = {kind.strip() for kind in listed}
    if kind := min(kinds - set(get_args(EventType)), default=None):
        raise ConfigError(f"--events cannot have {kind!r}; {suggest(kind, get_args(EventType))}")
    return kinds


def _keeping(batches: Iterable[Batch], kept: list[Batch]) -> Iterator[Batch]:
    for batch in batches:
        kept.append(Batch(batch.columns, batch.origins))
        yield batch


def _history(given: Input, config: Config, label: str | None, options: Options) -> Readable:
    if given.names:
        if options.since or options.until:
            raise ConfigError("--from and --until are for a topic; leave out FILE")
        return given.read(config, label)
    if not config.source.topic:
        raise ConfigError("name a FILE to replay, or a config whose [source] is a topic")
    schema = config.input_schema.with_default_formats().with_label(label)
    return TopicHistory(config.source, schema, options.since, options.until)
