"""Compiles the daemon's kernels into STREAMDET_CACHE_DIR, for any number and kind of features."""

from streamdet.config.load import parse_config
from streamdet.daemon.engine import ALWAYS_EMITTED
from streamdet.pipeline.precompile import precompile
from streamdet.sources.files.csv_framing import frame_rows

FEATURES = [
    {"field": "amount", "ratio_to": "mean"},
    {"count": "1m"},
    {"since_last": "1m"},
    {"speed": ["lat", "lon"]},
    {"field": "shop", "rarity": True},
]

# One, two and three features have kernels of their own, and all larger numbers share one.
for count in (1, 2, 3, 5):
    tables = {
        "fields": {"id": "id", "time": "time", "entity": "card"},
        "features": {f"f{number}": feature for number, feature in enumerate(FEATURES[:count])},
        "distance": {"min_neighbors": 5},
        "lof": {},
        "audit": {},
        "dedupe": {},
        "model": {},
    }
    precompile(parse_config(tables), ALWAYS_EMITTED)
frame_rows(b'"a"\n', ",", (1, 1, 1), 1, True)
