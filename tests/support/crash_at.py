"""Runs streamdet, and SIGKILLs it at a named point: `crash_at.py POINT COUNT ARGUMENTS...`."""

import os
import signal
import sys

from streamdet.cli.main import main
from streamdet.daemon.engine import Engine
from streamdet.sinks import file
from streamdet.sources.files import followed_file
from streamdet.state.checkpoint import Checkpoint
from streamdet.storage import journal, record_log

POINTS = {
    "page written": (record_log, "write_page"),
    "records saved": (Checkpoint, "save"),
    "events saved": (journal.Journal, "append"),
    "committed": (Engine, "commit"),
    "sink file opened": (file, "sync_folder"),
    "sink written": (file.FileSink, "send"),
    "sink half written": (file.FileSink, "send"),
    "page half written": (record_log, "write_page"),
}

if __name__ == "__main__":
    followed_file._PIECE_BYTES = 1 << 20  # so that a short file takes several commits
    point, count = sys.argv.pop(1), int(sys.argv.pop(1))
    owner, name = POINTS[point]
    original, calls = getattr(owner, name), []

    def then_die(*arguments):
        result = original(*arguments)
        calls.append(None)
        if len(calls) == count:
            if "half" in point:
                path = "out.jsonl" if "sink" in point else arguments[0]
                os.truncate(path, os.path.getsize(path) - 50)
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(owner, name, then_die)
    main()
