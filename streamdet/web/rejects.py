"""Tells why rows were rejected, in a sentence."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from streamdet.core.events import Reject, short_place

_MAX_KINDS, _TOLD = 1000, 3
_PARTICULARS = re.compile(r"""'.*'|".*"|\d+""")


class RejectReasons:
    """Owns a count and an example of each kind of reason."""

    def __init__(self) -> None:
        self._counts, self._examples = Counter[str](), dict[str, Reject]()

    def add(self, rejects: Iterable[Reject]) -> None:
        for reject in rejects:
            kind = _PARTICULARS.sub("", reject.reason)
            if kind in self._examples or len(self._examples) < _MAX_KINDS:
                self._examples.setdefault(kind, reject)
                self._counts[kind] += 1

    def findings(self, rejected: int) -> Iterator[str]:
        commonest = ((self._examples[kind], n) for kind, n in self._counts.most_common(_TOLD))
        told = [f"{n:,} like {short_place(one.source)}, where {one.reason}" for one, n in commonest]
        if rejected:
            rows = "One row" if rejected == 1 else f"{rejected:,} rows"
            yield f"{rows} could not be read, and went unchecked: {'; '.join(told)}."
