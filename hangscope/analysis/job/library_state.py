"""What a rank's MPI library holds. Of a large job, only the fields asked for are unfolded."""

from typing import Any

from msgspec import Struct

from hangscope.analysis.job.states import ProcessState
from hangscope.model.capture import CallHistory, CollectiveCount, MpiState, Operation, Window
from hangscope.model.folding import Outline

_NOT_READ = MpiState()


class LibraryState(Struct, gc=False):
    """See MpiState."""

    outline: Outline | None
    place: int | None  # in Node.mpi_states

    @property
    def is_read(self) -> bool:
        return self.place is not None

    @property
    def arrived(self) -> tuple[Operation, ...] | None:
        found: tuple[Operation, ...] | None = self._field("arrived")
        return found

    @property
    def collective_messages(self) -> tuple[Operation, ...] | None:
        found: tuple[Operation, ...] | None = self._field("collective_messages")
        return found

    @property
    def posted(self) -> tuple[Operation, ...]:
        return tuple(self._field("posted"))

    @property
    def unstarted(self) -> tuple[Operation, ...]:
        return tuple(self._field("unstarted"))

    @property
    def collective_counts(self) -> tuple[CollectiveCount, ...]:
        return tuple(self._field("collective_counts"))

    @property
    def windows(self) -> tuple[Window, ...]:
        return tuple(self._field("windows"))

    @property
    def called(self) -> tuple[str, ...]:
        return tuple(self._field("called"))

    @property
    def never_called(self) -> tuple[str, ...]:
        return tuple(self._field("never_called"))

    @property
    def history(self) -> CallHistory | None:
        found: CallHistory | None = self._field("history")
        return found

    def _field(self, name: str) -> Any:
        if self.outline is None or self.place is None:
            return getattr(_NOT_READ, name)
        return self.outline.of_mpi_states(name)[self.place]


def library_of(state: ProcessState | None) -> LibraryState:
    """One in which nothing is known, where it was not read."""
    if state is None:
        return LibraryState(None, None)
    return LibraryState(state.outline, state.equivalents.mpi_states[state.at])


def field_of_each(states: list[ProcessState], name: str) -> list[Any]:
    """One field of the library of each of some equivalent ranks."""
    values, places = states[0].outline.of_mpi_states(name), states[0].equivalents.mpi_states
    unread = getattr(_NOT_READ, name)
    return [unread if (place := places[s.at]) is None else values[place] for s in states]
