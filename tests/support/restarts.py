"""Runs a pipeline that is saved after each batch, and now and then restored."""

from contextlib import closing

import msgspec
from msgspec.structs import replace

from streamdet.state.checkpoint import Checkpoint
from streamdet.state.folders import open_folder
from support.product import as_batch, settled

KINDS = ("alert", "window", "drift")


def run_with_restarts(folder, config, records, cuts, restarts, retain=0):
    """Return the events, batch by batch. It starts afresh from disk where `restarts()` says."""
    batch, raised, pipeline = as_batch(records), [], None
    config = replace(config, state=replace(config.state, retain_records=retain))
    with closing(open_folder(folder)) as database:
        for start, end in cuts:
            if pipeline is None or restarts():
                checkpoint = Checkpoint(database, config)
                pipeline, _ = checkpoint.restore(KINDS)
            step = pipeline.process(batch.slice(start, end))
            raised += settled(pipeline, step)
            with database.transaction():
                checkpoint.save(pipeline, step)
        raised += settled(pipeline, pipeline.finish())
    return msgspec.to_builtins([each.event for each in raised])
