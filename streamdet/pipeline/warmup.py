"""Holds and screens a group's first records, until there are enough to learn from."""

from collections.abc import Iterator, Mapping

import numpy as np

from streamdet.alerts.findings import Findings
from streamdet.core.arrays import Ints
from streamdet.core.batch import DAY
from streamdet.core.records import RecentRecords, Records
from streamdet.detectors.base import Context, Detector
from streamdet.detectors.registry import calibrate, enabled, learn_scales
from streamdet.features.calibration import Calibration
from streamdet.features.extractor import Extractor

ENOUGH_RECORDS, _ENOUGH_TIME = 1000, 7 * DAY
_FIRST_STAGE = 30  # records that provisional scales are learnt from; then twice as many, and so on
_MAX_MISDATED = 500


class Warmup:
    """Owns the records that wait to be judged together, and what is provisionally learnt."""

    def __init__(self, context: Context) -> None:
        self.target = context.config.window.warmup_records
        self._is_automatic = context.config.window.warmup is None
        self.context = context._replace(wants_scores=False)
        self.alerted: dict[str, list[int]] = {}  # by detector, the records flagged on arrival
        self._times = np.empty(0, np.int64)
        self._extractor: Extractor | None = None  # None when it must be made again
        self.detectors: dict[str, Detector] = {}  # built once a stage needs them
        self._stage = 0

    def __len__(self) -> int:
        return len(self._times)

    def take(self, records: Records) -> Records:
        """Hold as many records as share one stage of the warm-up. Return those, with features."""
        stage = self._stage_at(len(self))
        if not self._extractor or stage != self._stage:
            self._extractor = self._begin_stage(stage)
        end = min(self.target, max(2 * stage, _FIRST_STAGE)) if self._is_automatic else self.target
        times = np.concatenate([self._times, records.stream_times[: end - len(self)]])
        if self._is_automatic and len(times) >= ENOUGH_RECORDS:
            spanning = int(np.searchsorted(times, self._start_time() + _ENOUGH_TIME)) + 1
            if (enough := max(spanning, ENOUGH_RECORDS, len(self) + 1)) <= len(times):
                self.target = enough
        self._times, means = times[: self.target], self.context.calibration.starting_means
        held = self._extractor.add(records.between(0, len(self)), means)
        self.context.recent.append(held)
        return held

    def screen(self, held: Records) -> Iterator[Findings]:
        """Flag those among the records just taken that need not wait for the warm-up's end."""
        for kind in enabled(self.context.config):
            if kind.name not in self.detectors and kind.may_flag_early(self.context, held):
                self.detectors[kind.name] = self._build(kind, held.first)
            detector = self.detectors.get(kind.name)
            if detector and (found := detector.screen(held)) and len(found.numbers):
                self.alerted.setdefault(found.detector, []).extend(found.numbers.tolist())
                yield found

    def refill(self, records: Records, alerted: Mapping[str, list[int]]) -> None:
        """Take back stored records. Only a new one can end the warm-up, however short it is now."""
        self.target, self._times = max(self.target, len(records) + 1), records.stream_times
        self.context.recent.append(records)
        self.alerted = dict(alerted)

    def lower_times(self, latest: int) -> None:
        self._times, self._extractor = np.minimum(self._times, latest), None

    def end(self) -> tuple[Extractor, Records, Calibration]:
        """Return the history, the records with their final features, and what they teach."""
        extractor, records, means = self._recompute(len(self))
        return extractor, records, calibrate(self.context.config, Calibration(means), records)

    def _recompute(self, count: int) -> tuple[Extractor, Records, tuple[float, ...]]:
        """Compute the features of all that are held, with the means of the first `count`."""
        config, recent, secret = self.context.config, self.context.recent, self.context.secret
        extractor, held = Extractor(config.group_plan, secret), recent.between(0, len(self))
        means = extractor.starting_means(held.batch.slice(0, count)) if count else ()
        return (
            extractor,
            extractor.add(Records(0, held.batch, self._times, held.values), means),
            means,
        )

    def _stage_at(self, held: int) -> int:
        """How many records the provisional scales are learnt from, with so many held."""
        if not self._is_automatic or held < _FIRST_STAGE:
            return 0
        return _FIRST_STAGE << ((held // _FIRST_STAGE).bit_length() - 1)

    def _begin_stage(self, stage: int) -> Extractor:
        config, self._stage, self.detectors = self.context.config, stage, {}
        if not len(self):
            return Extractor(config.group_plan, self.context.secret)
        extractor, records, means = self._recompute(stage)
        (recent := RecentRecords()).append(records)
        calibration = Calibration(means)
        if stage:
            calibration = learn_scales(config, calibration, records.values[:stage])
        self.context = self.context._replace(calibration=calibration, recent=recent)
        return extractor

    def _build(self, kind: type[Detector], count: int) -> Detector:
        """A detector for the stage, that has seen the first `count` records."""
        config, calibration, recent = (
            self.context.config,
            self.context.calibration,
            self.context.recent,
        )
        earlier = RecentRecords()
        if count:
            earlier.append(records := recent.between(0, count))
            calibration = kind.calibrate(config, calibration, records.values[: self._stage])
        return kind(
            self.context._replace(calibration=calibration, recent=earlier), range(count), None
        )

    def _start_time(self) -> int:
        """When the records begin, apart from a few dated long before the rest, as in 1970."""
        times = self._times[:_MAX_MISDATED]
        jumps = np.flatnonzero(np.diff(times) >= _ENOUGH_TIME) + 1
        if not len(jumps):
            return int(times[0])
        # Stream time follows a jump two records late.
        own: Ints = self.context.recent.between(0, jumps[-1] + 1).batch.columns["time"].to_numpy()
        return int(own[own > times[jumps[-1]] - _ENOUGH_TIME].min(initial=times[jumps[-1]]))
