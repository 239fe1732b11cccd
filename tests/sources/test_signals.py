"""A signal that comes while rows are parsed reaches the program's own handler."""

import subprocess
import sys

SIGNALLED = """
import os, queue, signal, threading
from streamdet.core.batch import InputSchema
from streamdet.sources.files.csv_parser import CsvParser

def send():
    for _ in range(100):
        os.kill(os.getpid(), signal.SIGTERM)
        answered.append(handled.get(timeout=10))

handled, answered = queue.SimpleQueue(), []
signal.signal(signal.SIGTERM, lambda number, frame: handled.put(number))
parser, rows = CsvParser(InputSchema(("x",)), ["x", "y"]), b"1,2\\n" * 500
parser.parse(rows, True)
(sender := threading.Thread(target=send, daemon=True)).start()
while sender.is_alive():
    assert len(parser.parse(rows, True)[0].positions) == 500
print(len(answered))
"""


def test_no_signal_is_lost_and_none_cancels_the_parser():
    assert subprocess.check_output([sys.executable, "-c", SIGNALLED], timeout=120) == b"100\n"
