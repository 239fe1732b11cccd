"""Payments with fraud that only labels can show, and ways to feed those labels."""

from contextlib import closing

import msgspec
import numpy as np
import pyarrow as pa

from streamdet.core.labels import VERDICTS, Labels
from streamdet.pipeline.pipeline import Pipeline
from streamdet.pipeline.step import Step
from streamdet.state.checkpoint import Checkpoint
from streamdet.state.folders import open_folder
from support.daemons import SETTINGS
from support.product import as_batch_with, iso, payments

HOUR, DAY = 3600, 86_400
KINDS = ("alert", "window", "label", "model", "scores")
WITH_MODEL = SETTINGS + '[model]\nkeys = ["merchant"]\nrefit = "2d"\n'
LABEL_FILES = '[labels]\npaths = ["labels/*"]\ntime = "at"\n'


def shop_fraud(count=6000, seed=0, shops=40, seconds_apart=180):
    """(seconds, card, amount) records, their shops, and which are fraud. Each day a shop turns."""
    records = payments(count, seed, cards=80, seconds_apart=seconds_apart)
    shops = np.random.default_rng([seed, 1]).integers(shops, size=count)
    days = np.arange(count) * seconds_apart / DAY
    return records, [f"s{shop}" for shop in shops], (shops <= days) & (days < shops + 3)


RECORDS, SHOPS, IS_FRAUD = shop_fraud()
BATCH = as_batch_with(RECORDS, text_shop=SHOPS)
CHARGEBACKS = [(RECORDS[n][0] + 6 * HOUR, str(n), "fraud") for n in np.flatnonzero(IS_FRAUD)]
HEADER = "id,time,card,merchant,amount,fraud\n"
ROWS = [
    f"{n},{iso(time)},{card},{SHOPS[n]},{amount},{int(IS_FRAUD[n])}\n"
    for n, (time, card, amount) in enumerate(RECORDS)
]


def as_labels(labels):
    """From (seconds, id, verdict); if the first has no time, none has."""
    times, ids, verdicts = zip(*labels, strict=True)
    micros = None if times[0] is None else np.array(times) * 1_000_000
    return Labels(pa.array(ids), np.array(list(map(VERDICTS.index, verdicts))), micros)


def label_csv(labels):
    return "id,verdict,at\n" + "".join(f"{id},{word},{iso(time)}\n" for time, id, word in labels)


def steps_of(config, batch, labels, cuts=None, folder=None, restarts=None, lags=None):
    """Yield each step, after all the labels are in. With a folder, each is saved there.

    Where `lags()` says so, fits are left undone, and the pipeline is then restored.
    """
    cuts = list(cuts or [(0, len(batch))])
    if not folder:
        pipeline = Pipeline(config, KINDS)
        yield from [pipeline.label(as_labels(labels))] if labels else []
        yield from (pipeline.run_jobs(pipeline.process(batch.slice(*cut))) for cut in cuts)
        yield pipeline.run_jobs(pipeline.finish())
        return
    with closing(open_folder(folder)) as database:
        pipeline = None
        for cut in [*cuts, None]:
            if pipeline and not restarts():
                step = Step()
            else:
                pipeline, step = (checkpoint := Checkpoint(database, config)).restore(KINDS)
            if labels:
                step.extend(pipeline.label(as_labels(labels)))
            labels, is_late = None, cut and lags and lags()
            step.extend(pipeline.process(batch.slice(*cut)) if cut else pipeline.finish())
            if not is_late:
                pipeline.run_jobs(step)
            with database.transaction():
                checkpoint.save(pipeline, step)
            pipeline = None if is_late else pipeline
            yield step


def events_of(steps):
    return msgspec.to_builtins([each.event for step in steps for each in step.events])


def scores_of(steps, detector="model"):
    """By record number."""
    parts = (each for step in steps for each in step.scores if each.detector == detector)
    return {
        n: s
        for each in parts
        for n, s in zip(each.sequences.tolist(), each.scores.tolist(), strict=True)
    }
