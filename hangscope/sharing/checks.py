"""Checking a public copy before it is written, by other means than those that made it."""

import re
from collections.abc import Iterator

from hangscope.analysis.diagnosis import Finding, Verdict
from hangscope.errors import HangscopeError
from hangscope.model.capture import Capture
from hangscope.model.folding.outlines import outlined_nodes
from hangscope.sharing.redaction import Redaction, strings_in
from hangscope.sharing.vocabulary import KERNEL_FILE, PUBLIC_FOLDER, is_public_name, ordinary_words

MIN_LENGTH = 5  # shorter names also occur by chance
Outcome = tuple[Verdict, list[tuple[str, str, str]]]


def check_nothing_is_left(original: Capture, redaction: Redaction) -> None:
    job = original.job
    hosts = (*job.hosts, *original.silent_hosts, *(node.host for node in outlined_nodes(original)))
    names = {job.user, job.account, *(host.partition(".")[0] for host in hosts)}
    names |= redaction.changed["address"].keys() - set(redaction.changed["address"].values())
    private = {
        name.lower() for name in names if len(name) >= MIN_LENGTH and not name.isdecimal()
    } - {"localhost", *ordinary_words()}
    for text in _texts(redaction.capture):
        text = KERNEL_FILE.sub("", text).lower()
        words = {*re.findall(r"[\w-]+", text), *re.findall(r"[\d.]+\d", text)}
        if left := [word for word in words & private if not _is_public(word)]:
            raise HangscopeError(
                f"Nothing was written: {left[0]!r} would still be in the public copy.",
                f"Add `--redact {left[0]}`, and please report this.",
            )


def check_same_findings(original: Outcome, public: Outcome) -> None:
    if original != public:
        raise HangscopeError(
            "Nothing was written: the public copy would not give the same diagnosis.",
            "If you gave --redact, leave out words that are part of the evidence. "
            "Otherwise try --keep-logs, and please report this.",
        )


def outcome(verdict: Verdict, findings: list[Finding]) -> Outcome:
    return verdict, [(f.signature, f.confidence, f.culprits) for f in findings]


def _is_public(word: str) -> bool:
    return bool(PUBLIC_FOLDER.fullmatch(word)) or is_public_name(word)


def _texts(capture: Capture) -> Iterator[str]:
    for values in strings_in(capture).values():
        for value in values:
            yield value if isinstance(value, str) else " ".join(value)
