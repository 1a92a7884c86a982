"""Following a real thread from one sample to the next."""

import subprocess
import sys
from pathlib import Path

from hangscope.collectors.progress.tracks import Track
from hangscope.collectors.worker_results import ThreadSample
from hangscope.model.capture import Node, Thread
from hangscope.model.recording.tables import Tables
from support.tools import wait_until


def test_a_move_between_the_first_sample_and_the_window_is_seen():
    program = [sys.executable, "-c", "import signal; input(); signal.pause()"]
    with subprocess.Popen(program, stdin=subprocess.PIPE) as process:

        def sleeps_in(function):
            return function in Path(f"/proc/{process.pid}/wchan").read_text()

        try:
            wait_until(lambda: sleeps_in("pipe"), "the read")
            track = Track(process.pid, Thread(process.pid))
            assert track.has_run()
            track.add_sample(ThreadSample(), Tables(Node("node1")))
            assert not track.has_run()
            process.stdin.write(b"\n")
            process.stdin.flush()
            wait_until(lambda: sleeps_in("pause"), "the pause")
            track.start_window()
            assert track.has_run()
        finally:
            process.kill()
