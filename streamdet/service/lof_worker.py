"""Runs the LOF detector beside the daemon's loop, so that no alert on arrival waits for it."""

import threading
from collections import deque

from streamdet.core.events import Raised
from streamdet.pipeline.lof_detector import Finished, LofDetector

MAX_WAITING_SLIDES = 100


class LofWorker:
    def __init__(self, detector: LofDetector) -> None:
        self.detector = detector
        self.wake = threading.Event()
        self._results: deque[Finished | Exception] = deque()
        self._stopped = False
        self._thread = threading.Thread(target=self._run, name="lof", daemon=True)
        self._thread.start()

    @property
    def has_results(self) -> bool:
        return bool(self._results)

    def collect(self) -> list[Raised]:
        """The events of the slides finished so far, which the caller must now commit."""
        raised = []
        while self._results:
            if isinstance(result := self._results.popleft(), Exception):
                raise result
            raised += self.detector.accept(result)
        return raised

    def stop(self) -> None:
        self._stopped = True
        self.wake.set()
        self._thread.join()

    def _run(self) -> None:
        try:
            while not self._stopped:
                if not self.detector.busy:
                    self.wake.wait()
                    self.wake.clear()
                elif finished := self.detector.step():
                    self._results.append(finished)
        except Exception as error:
            self._results.append(error)
