from hangscope.model.wire import Report, Request


def shell_script(request: Request) -> bytes:
    return b"exit\n"


class ShellReader:
    def __init__(self, request: Request) -> None: ...

    def feed(self, line: bytes) -> Report | None:
        return None
