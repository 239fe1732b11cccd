"""Work that a replay does at once, and that the daemon leaves to another thread."""

from typing import Any, Protocol

from streamdet.core.events import Emitted


class Chore(Protocol):
    @property
    def busy(self) -> bool: ...

    def step(self) -> Any:
        """Deal with the next thing in the inbox, on any thread. None is no result."""

    def accept(self, result: Any, /) -> list[Emitted]:
        """Take a step's result into the state that is saved, on the pipeline's own thread."""


def catch_up(chore: Chore) -> list[Emitted]:
    emitted = []
    while chore.busy:
        if (result := chore.step()) is not None:
            emitted += chore.accept(result)
    return emitted
