"""The line in which srun names the tasks that crashed. Their own last output is often lost."""

import re

from hangscope.model.ranksets import runs_of
from hangscope.sources.text.frames import CRASH_SIGNAL
from hangscope.sources.text.records import Origin
from hangscope.sources.text.stream import TextFormat

MAX_TASKS = 4096  # in one line, which speaks of one node
_DEATH = re.compile(r"srun: error: ([\w.-]{1,255}): tasks? ([\d,-]{1,2000}): ([A-Za-z -]{1,40})")


class Srun(TextFormat):
    markers = ("srun: error: ",)

    def feed(self, line: str) -> bool:
        death = _DEATH.match(line)
        if not death or not CRASH_SIGNAL.match(death[3]):
            return False
        try:
            runs = runs_of(death[2])
        except ValueError:
            return False
        if sum(map(len, runs)) <= MAX_TASKS:
            process = self.new_process()
            process.origin = Origin(tuple(task for run in runs for task in run), host=death[1])
            process.fatal_error, process.is_hearsay = death[3].strip(), True
        return True
