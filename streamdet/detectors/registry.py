"""The one list of detectors, and what is asked of them all together."""

from msgspec.structs import replace

from streamdet.config.schema import Config
from streamdet.core.arrays import Floats
from streamdet.detectors.base import Detector
from streamdet.detectors.distance import DistanceDetector
from streamdet.detectors.lof import LofDetector
from streamdet.features.calibration import Calibration
from streamdet.features.scaling import median, spread

DETECTORS: list[type[Detector]] = [DistanceDetector, LofDetector]


def enabled(config: Config) -> list[type[Detector]]:
    return [detector for detector in DETECTORS if detector.is_on(config)]


def calibrate(config: Config, starting_means: tuple[float, ...], values: Floats) -> Calibration:
    """Learn from (n, d) features, which were computed with `starting_means`."""
    typical, spreads = (tuple(map(measure, values.T)) for measure in (median, spread))
    return apply_config(config, Calibration(starting_means, typical, spreads), values)


def apply_config(config: Config, calibration: Calibration, values: Floats) -> Calibration:
    """Put the config's own scales and radius in; learn any that are missing from `values`."""
    pairs = zip(config.features.values(), calibration.spreads, strict=True)
    calibration = replace(calibration, scales=tuple(each.scale or learnt for each, learnt in pairs))
    for detector in enabled(config):
        calibration = detector.calibrate(config, calibration, values)
    return calibration
