"""Starts `streamdet` in a process of its own, without importing its libraries anew each time.

The process is forked from a server that has loaded them, which halves the time that the tests
take. Tests of pipes, limits, crashes and start-up use a new interpreter instead.
"""

import multiprocessing
import os
import runpy
import sys

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([__name__, "support.libraries"])


class Forked:
    """Like `subprocess.Popen`. Its output is appended to the files at two paths."""

    def __init__(self, arguments, cwd, stdout, stderr):
        setting = (arguments, cwd or os.getcwd(), dict(os.environ), stdout, stderr)
        self._process = _FORKS.Process(target=_run, args=setting, daemon=True)
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def wait(self, timeout):
        self._process.join(timeout)
        if self.poll() is None:
            self._process.kill()
            raise TimeoutError
        return self.poll()


def _run(arguments, cwd, environment, *outputs):
    for descriptor, path in enumerate(outputs, 1):
        with open(path, "ab") as file:
            os.dup2(file.fileno(), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:] = arguments
    runpy.run_module("streamdet", run_name="__main__")
