"""Putting the runtimes' questions to one copy of a process's interpreter. For the worker."""

import time
from collections.abc import Callable

from hangscope.model.verbose import log

from ..target.address_space import AddressSpace
from ..target.emulator import EmulationError
from .answers import Answers, Questions
from .python.answer import QUESTION, Threads, ask_about_code, ask_python, prepare_for_libraries
from .python.interpreter import Interpreter
from .registry import QUESTIONS
from .torch.answer import ask_calls, ask_recorders, ask_torch, device_queries

ATTEMPTS = 3  # the copy of a running process can be torn
RETRY_SECONDS, RETRY_SECONDS_IF_TICKING = 2, 5


def answers_of(
    space: AddressSpace, questions: Questions, keep_present_state: Callable[[], None] | None = None
) -> Answers:
    """As much as the process can tell. It may be alive, or lie in a core file."""
    start, best = time.monotonic(), Answers()
    patience = RETRY_SECONDS_IF_TICKING if questions.keeps_ticking else RETRY_SECONDS
    for attempt in range(ATTEMPTS):
        if questions.keeps_ticking and keep_present_state:
            keep_present_state()
        answers = _ask_once(space, questions, questions.is_running or attempt > 0)
        log.debug("asked the interpreter in %.2f s: %s", time.monotonic() - start, answers.failure)
        best = max(answers, best, key=_completeness)
        if not answers.failure or time.monotonic() - start > patience:
            break
    return best


def _completeness(answers: Answers) -> tuple[int, ...]:
    has_dumps = bool(answers.torch and answers.torch.dumps)
    return bool(answers.torch), has_dumps, bool(answers.python), len(answers.libraries)


def _ask_once(space: AddressSpace, questions: Questions, is_running: bool) -> Answers:
    answers, what = Answers(), "answer from the interpreter"
    threads = Threads(space, questions)
    try:
        skipped = device_queries(space) if questions.torch else []
        interpreter = Interpreter(space, questions.as_thread, skipped, is_running)
        interpreter.load(QUESTION)
        # What needs no thread's frames comes first.
        if questions.torch and (torch := ask_torch(interpreter, threads)):
            answers, what = Answers(torch=torch), "Flight Recorder"
            ask_recorders(interpreter, torch)
            what = "arguments of its call"
            ask_calls(interpreter, threads, torch)
        what = "Python locks or variables"
        python = ask_python(interpreter, threads, questions.variables)
        answers, what = answers._replace(python=python), "word of what its threads can do"
        answers = answers._replace(python=ask_about_code(interpreter, threads, questions, python))
        if questions.libraries:
            prepare_for_libraries(interpreter, threads)
        for name in questions.libraries:
            question = QUESTIONS[name]
            what = f"word of {question.subject}, so the stacks stand alone"
            interpreter.load(question.source)
            answer = interpreter.ask(question.function, question.answer_type)
            answers = answers._replace(libraries=(*answers.libraries, (name, answer)))
    except EmulationError as error:
        return answers._replace(failure=f"no {what}: {error}")
    return answers
