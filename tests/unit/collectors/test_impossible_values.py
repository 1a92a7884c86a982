import msgspec
import pytest

from hangscope.collectors.impossible_values import without_impossible_values
from hangscope.model.capture import Call, MpiState, Node, Operation, Process, Thread, Window

MPI_UNDEFINED = -32766


def node_with(posted, root):
    thread = Thread(7, call=Call("MPI_Bcast", root=root))
    state = MpiState(windows=(Window(0, locked=(1,), posted=posted),))
    return Node("a", processes=[Process(7, threads=[thread])], mpi_states=[state])


def test_a_sound_node_stays_as_it_is():
    assert without_impossible_values(node_with((1, 2), 0)) == node_with((1, 2), 0)


def test_only_the_parts_with_impossible_values_become_unknown():
    assert without_impossible_values(node_with((1, MPI_UNDEFINED), -1)) == node_with(None, None)


def test_a_list_that_would_look_complete_is_never_shortened():
    sound, impossible = Operation("recv", peer=1), Operation("recv", peer=-5)
    node = Node("a", mpi_states=[MpiState(posted=(sound, impossible))])
    (state,) = without_impossible_values(node).mpi_states
    assert state.posted == (sound, Operation("recv"))


def test_a_value_that_cannot_be_left_out_is_an_error():
    with pytest.raises(msgspec.ValidationError):
        without_impossible_values(Node("a", window="long"))
