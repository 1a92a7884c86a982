"""Reads the types and endpoints of a Python process's ZeroMQ sockets."""

from pathlib import Path

from hangscope.model.capture import Node, Process, ZmqSocket

from ..interface import LibraryQuestion, Runtime


def _applies(process: Process, node: Node) -> bool:
    return any(thread.name.startswith("ZMQbg/") for thread in process.threads)


def _record(process: Process, node: Node, sockets: tuple[ZmqSocket, ...] | None) -> None:
    process.zmq_sockets = sockets or process.zmq_sockets


_QUESTION = LibraryQuestion(
    "its ZeroMQ sockets",
    Path(__file__).with_name("question.py"),
    "zeromq_sockets",
    tuple[ZmqSocket, ...],
    _applies,
    _record,
)
ZEROMQ = Runtime("zeromq", question=_QUESTION)
