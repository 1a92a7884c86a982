"""Loading signature files. docs/writing-a-signature.md describes their format."""

import os
import re
import tomllib
from collections.abc import Iterable
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct
from packaging.specifiers import SpecifierSet

from hangscope.analysis.diagnosis import Confidence, Verdict
from hangscope.analysis.facts.fact_kinds import COMMON_VALUES, FACT_KINDS
from hangscope.errors import HangscopeError
from hangscope.model.verbose import log

BUILT_IN = Path(str(resources.files("hangscope.signatures")))
MAX_FILE_BYTES = 64 << 10
# Either {name}, or {name:one|several}, which chooses a word by the number of that value.
PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)(?::([\w' ]*)\|([\w' ]*))?\}")
Text = Annotated[str, Meta(min_length=1)]


class ProcessConditions(Struct, forbid_unknown_fields=True, kw_only=True):
    """What must all hold of one process, and of how many."""

    call: str | None = None
    status: str | None = None
    role: str | None = None
    stack: str | None = None
    fd: str | None = None
    connection: str | None = None
    library: str | None = None
    version: str | None = None
    environment: dict[str, str] = {}
    at_least: Annotated[int, Meta(ge=0)] = 1
    at_most: Annotated[int, Meta(ge=0)] | None = None

    def patterns(self) -> list[str]:
        single = (self.call, self.status, self.role, self.stack, self.fd, self.connection)
        return [*filter(None, (*single, self.library)), *self.environment.values()]


class OtherRanks(ProcessConditions, kw_only=True):
    """What must hold of ranks beside those that met the rule's own conditions."""

    blame: bool = False


class Conditions(ProcessConditions, kw_only=True):
    values: dict[str, str] = {}
    others: list[OtherRanks] = []
    log: list[Text] = []
    log_lacks: list[Text] = []
    log_ends: Text | None = None


class Rule(Conditions, kw_only=True):
    fact: str
    culprits: Literal["fact", "matched", "none"] = "fact"
    rank_in_log: str | None = None
    first_rank: int = 0
    confidence: Confidence = "high"
    verdict: Verdict | None = None
    note: bool | None = None
    title: Text | None = None
    cause: Text | None = None
    advice: list[Text] | None = None
    experiment: str | None = None  # empty for none


class Hint(Conditions, kw_only=True):
    advice: Text


class Signature(Struct, forbid_unknown_fields=True, kw_only=True):
    id: Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9_-]*$")]
    title: Text
    cause: Text
    when: Annotated[list[Rule], Meta(min_length=1)]
    summary: str = ""
    order: int = 0
    verdict: Verdict = "stalled"
    note: bool = False
    beside: list[str] = []
    advice: list[Text] = []
    hint: list[Hint] = []
    experiment: Text | None = None
    experiment_needs_live_job: bool = False
    rerun_with_debug_log: bool = False
    sources: list[str] = []
    file: str = ""  # set when it is loaded


class SlowSignatureError(HangscopeError):
    def __init__(self, signature: Signature, pattern: str) -> None:
        super().__init__(
            f"The signature {signature.file} takes too long to match {pattern[:200]!r}.",
            "Take nested repetition, such as (a+)*, out of that expression, or move the file away.",
        )


def config_folders() -> list[Path]:
    """Return the site's folder of signatures, and then the user's."""
    user = os.getenv("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return [Path(root, "hangscope", "signatures") for root in ("/etc", user)]


def load_signatures(folders: Iterable[Path] = ()) -> list[Signature]:
    """Return all signatures in order of precedence.

    A later file replaces an earlier one with the same id.
    """
    return load_folders([BUILT_IN, *_added_folders(folders)])


def check_signatures(folders: Iterable[Path] = ()) -> None:
    """Raise what `load_signatures` would, without the time that the built-in ones take."""
    load_folders(_added_folders(folders))


def _added_folders(folders: Iterable[Path]) -> list[Path]:
    named = list(folders)
    for folder in named:
        if not os.path.isdir(folder):
            raise HangscopeError(
                f"There is no folder {folder}.", "Give --signatures a folder of .toml files."
            )
    return [*config_folders(), *named]


def load_folders(folders: Iterable[Path]) -> list[Signature]:
    """Return the signatures of just these folders, which need not exist."""
    folders = list(folders)
    log.debug("loading signatures from %s", ", ".join(map(str, folders)))
    found = (_built_in() if folder == BUILT_IN else _read_folder(folder) for folder in folders)
    by_id = {signature.id: signature for signatures in found for signature in signatures}
    return sorted(by_id.values(), key=lambda signature: (signature.order, signature.id))


@cache
def _built_in() -> list[Signature]:
    return _read_folder(BUILT_IN)


def _read_folder(folder: Path) -> list[Signature]:
    paths = sorted(folder.glob("[!.]*.toml")) if os.path.isdir(folder) else []
    return [read_signature(path) for path in paths]


def read_signature(path: Path) -> Signature:
    """Read one file. A HangscopeError gives the file's name and its first mistake."""
    try:
        if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it must be a file of at most {MAX_FILE_BYTES >> 10} KiB")
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        signature = msgspec.convert({"id": path.stem} | table | {"file": str(path)}, Signature)
        _check(signature)
    except (OSError, ValueError, msgspec.ValidationError, re.error, RecursionError) as error:
        raise HangscopeError(
            f"The signature {path} is invalid: {error}.",
            "Correct it (UTF-8 TOML, as in docs/writing-a-signature.md), or move it away.",
        ) from None
    return signature


def log_phrases(signatures: Iterable[Signature]) -> set[str]:
    """Return all that the signatures look for in logs."""
    conditions: list[Conditions] = [c for s in signatures for c in (*s.when, *s.hint)]
    return {phrase for found in conditions for phrase in (*found.log, *found.log_lacks)}


def _check(signature: Signature) -> None:
    for rule in signature.when:
        _check_rule(signature, rule)
    for conditions in (*signature.when, *signature.hint):
        for pattern in conditions.values.values():
            re.compile(pattern)
        for of_processes in (conditions, *conditions.others):
            SpecifierSet(of_processes.version or "")
            for pattern in of_processes.patterns():
                re.compile(pattern)


def _check_rule(signature: Signature, rule: Rule) -> None:
    if rule.fact not in FACT_KINDS:
        raise ValueError(f"there is no fact {rule.fact!r}; choose from {', '.join(FACT_KINDS)}")
    if rule.fact == "log" and not rule.log:
        raise ValueError("the fact 'log' needs phrases in `log`")
    if rule.rank_in_log and not re.compile(rule.rank_in_log).groups:
        raise ValueError("rank_in_log needs a group around the number")
    texts = [rule.title or signature.title, rule.cause or signature.cause]
    texts += signature.advice if rule.advice is None else rule.advice
    texts += [
        rule.experiment or signature.experiment or "",
        *(hint.advice for hint in signature.hint),
    ]
    known = {*COMMON_VALUES, *FACT_KINDS[rule.fact]}
    used = (placeholder[1] for placeholder in PLACEHOLDER.finditer(" ".join(texts)))
    for name in (*used, *rule.values):
        if name not in known:
            raise ValueError(f"the fact {rule.fact!r} has no value {{{name}}}")
