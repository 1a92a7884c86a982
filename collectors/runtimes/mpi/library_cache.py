"""What is learned of an MPI library once a node."""

from ..learned import Learned
from ..libc import Libc
from .communicators import Communicators
from .requests import Requests


class LibraryCache:
    def __init__(self) -> None:
        self.libc: Learned[Libc] = Learned("how to emulate libc")
        self.communicators: Learned[Communicators] = Learned("how communicators are laid out")
        self.requests: Learned[Requests] = Learned("how requests are laid out")
        self.thread_level: Learned[int] = Learned("the thread level")
        self.has_windows: Learned[bool] = Learned("whether there are windows", attempts=1)
        self.world_size: Learned[int] = Learned("the world's size", attempts=1)
        self.type_sizes: dict[int | None, int] = {}  # of the predefined ones
