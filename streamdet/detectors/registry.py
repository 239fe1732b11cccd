"""The one list of detectors, and what is asked of them all together."""

from msgspec.structs import replace

from streamdet.config.schema import Config
from streamdet.core.arrays import Floats
from streamdet.core.records import Records
from streamdet.detectors.base import Detector
from streamdet.detectors.distance import DistanceDetector
from streamdet.detectors.lof import LofDetector
from streamdet.detectors.rules import RuleDetector
from streamdet.features.calibration import Calibration
from streamdet.features.scaling import amount_percentiles, median, spread

MODEL = "model"
DETECTORS: list[type[Detector]] = [DistanceDetector, LofDetector, RuleDetector]


def enabled(config: Config) -> list[type[Detector]]:
    return [detector for detector in DETECTORS if detector.is_on(config)]


def detector_names(config: Config | None = None) -> list[str]:
    """Of those that are on, or without a config of all. The model is a folder's, not a group's."""
    own = [each.name for each in (enabled(config) if config else DETECTORS)]
    return [*own, MODEL] if not config or config.model else own


def calibrate(config: Config, earlier: Calibration, records: Records) -> Calibration:
    """Learn from records whose features were computed with the starting means of `earlier`."""
    learnt = learn_scales(config, earlier, records.values)
    return apply_config(config, replace(learnt, radius=None, amount=None), records)


def learn_scales(config: Config, earlier: Calibration, values: Floats) -> Calibration:
    typical, spreads = (tuple(map(measure, values.T)) for measure in (median, spread))
    return _with_given_scales(config, replace(earlier, typical=typical, spreads=spreads))


def apply_config(config: Config, calibration: Calibration, records: Records) -> Calibration:
    """Put the config's own scales and radius in; learn what is missing from `records`."""
    calibration = _with_given_scales(config, calibration)
    if config.amount and config.amount != calibration.amount:
        percentiles = amount_percentiles(records.batch.numbers(config.amount))
        calibration = replace(calibration, amount=config.amount, percentiles=percentiles)
    for detector in enabled(config):
        calibration = detector.calibrate(config, calibration, records.values)
    return calibration


def _with_given_scales(config: Config, calibration: Calibration) -> Calibration:
    scales, mended = [], {}
    for name, learnt in zip(config.coordinates, calibration.spreads, strict=False):
        given, (before, now) = config.features[name].scale, calibration.mended.get(name, (0, 0))
        # A mend outlives a reload, unless the scale that it multiplied is edited.
        if given == before if given else learnt == now:
            mended[name] = before, now
        scales.append(now if name in mended else given or learnt)
    return replace(calibration, scales=tuple(scales), mended=mended)
