"""The public copy of a capture: first learn what is private in it, then rewrite every string."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from hangscope.model.capture import Capture
from hangscope.model.ranksets import FOLDED
from hangscope.sharing.literals import lowered
from hangscope.sharing.name_discovery import learn_from, learn_host
from hangscope.sharing.scrubber import Scrubber, plain
from hangscope.sharing.secrets import REMOVED, is_harmless, is_secret_name, without_secrets
from hangscope.sharing.source import without_source
from hangscope.sharing.strings import Kind, rewritten, visit_strings
from hangscope.sharing.vocabulary import DATA_ENDING

Found = dict[Kind, dict[Any, None]]  # each kind's distinct values, in the order met


@dataclass
class Private:
    """What is known to be private from outside the capture."""

    words: Sequence[str] = ()
    hosts: Sequence[str] = ()
    users: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)  # only its secrets are used
    source: bool = True  # source text, and the values of variables
    output: bool = True  # the log lines that the program itself wrote


@dataclass
class Redaction:
    capture: Capture
    changed: dict[str, dict[str, str]]  # for each kind of name, the pseudonyms
    secrets: int


def redact(capture: Capture, private: Private | None = None) -> Redaction:
    private = private or Private()
    if private.source:
        capture = without_source(capture)
    found = strings_in(capture)
    scrubber = Scrubber(private.words)
    _learn_names(scrubber, found, private)
    _learn_secrets(scrubber, found, private)
    # Hosts come first and in order, so that their pseudonyms fold as they did.
    new: dict[Kind, dict[Any, Any]] = defaultdict(dict)
    new["host"] = {host: scrubber.host(host) for host in sorted(found["host"], key=_naturally)}
    for kind in dict.fromkeys(("user", "interface", "endpoint", *found)):
        new[kind] = {value: _rewrite(scrubber, kind, value) for value in found[kind]}
    changed = {str(kind): names for kind, names in scrubber.names.changed.items()}
    changed["address"] = scrubber.addresses.changed
    public = rewritten(capture, lambda kind, value: new[kind][value])
    return Redaction(public, changed, len(scrubber.secrets))


def strings_in(capture: Capture) -> Found:
    found: Found = defaultdict(dict)

    def note(kind: Kind, value: Any) -> Any:
        found[kind][value] = None
        return value

    visit_strings(capture, note)
    return found


def _learn_names(scrubber: Scrubber, found: Found, private: Private) -> None:
    names = scrubber.names
    for host in (*found["host"], *private.hosts):
        learn_host(names, host)
    for user in (*found["user"], *private.users):
        names.learn("user", user)
    for account in found["account"]:
        names.learn("account", account)
    scrubber.programs = {os.path.basename(path) for path in found["code-path"]}
    for text in _texts(found):
        learn_from(names, without_secrets(text, lambda _: None))
    paths = [*found["path"], *found["code-path"], *found["folder"]]
    learn_from(names, "\n".join({os.path.dirname(path) for path in paths if "/" in path}))
    for path in (*paths, *(word for command in found["command"] for word in command[:1])):
        scrubber.learn_path(path)


def _learn_secrets(scrubber: Scrubber, found: Found, private: Private) -> None:
    def from_prose(value: str) -> None:
        if not value.isalpha() or len(value) > 14:  # not the last word of "token: mismatch"
            scrubber.learn_secret(value)

    for name, value in (*found["environment"], *private.environment.items()):
        if is_secret_name(name):
            scrubber.learn_secret(value)
    for command in found["command"]:
        for word, kept in zip(command, _public_lengths(command), strict=True):
            if kept is not None:
                scrubber.learn_secret(word[kept:])
    for text in _texts(found):
        without_secrets(text, from_prose)


def _texts(found: Found) -> Iterator[str]:
    commands = (" ".join(command) for command in found["command"])
    settings = (f"{name}={value}" for name, value in found["environment"])
    return map(plain, itertools.chain(found["text"], commands, settings))


def _rewrite(scrubber: Scrubber, kind: Kind, value: Any) -> Any:
    match kind:
        case "code":
            return scrubber.code(value)
        case "path" | "code-path":
            return scrubber.path(value, is_code=kind == "code-path")
        case "folder":
            return scrubber.path(f"{value}/")[:-1]
        case "host":
            return scrubber.host(value)
        case "hosts":
            return scrubber.hosts(value)
        case "user" | "account":
            return scrubber.names.pseudonym(kind, value)
        case "launch":
            return scrubber.names.pseudonym("launch", value)
        case "endpoint" | "interface":
            return scrubber.endpoint(value, ":" if kind == "endpoint" else "/")
        case "ranks" if FOLDED.fullmatch(value):
            return value
        case "command":
            return tuple(_command(scrubber, value))
        case "environment":
            return _setting(scrubber, *value)
    return scrubber.text(value)


def _setting(scrubber: Scrubber, name: str, value: str) -> tuple[str, str]:
    if is_secret_name(name) and not is_harmless(value):
        scrubber.secrets.add(lowered(value))
        return scrubber.code(name), REMOVED
    return scrubber.code(name), scrubber.text(value, f"{name}=")


def _command(scrubber: Scrubber, words: tuple[str, ...]) -> Iterator[str]:
    for previous, word, kept in zip(("", *words), words, _public_lengths(words), strict=False):
        if kept is not None:
            scrubber.secrets.add(lowered(word[kept:]))
            yield scrubber.code(word[:kept]) + REMOVED
        elif re.fullmatch(r"/[^\s:,;]*|\w[\w.+-]*", word) and DATA_ENDING.search(word):
            yield scrubber.path(word)
        else:
            yield scrubber.text(word, f" {previous} ")


def _public_lengths(words: tuple[str, ...]) -> Iterator[int | None]:
    """For each word that holds a secret, where that starts. It may have spaces in it."""
    for earlier, previous, word in zip(("", "", *words), ("", *words), words, strict=False):
        name, equals, value = word.partition("=")
        is_option = previous.startswith("-") or earlier.startswith("-")  # as in -genv NAME VALUE
        asked = is_option and "=" not in previous and is_secret_name(previous)
        if (asked and not word.startswith("--")) or (
            earlier.endswith("sshpass") and previous == "-p"
        ):
            yield None if is_harmless(word) else 0
        elif equals and is_secret_name(name) and "/" not in name and not is_harmless(value):
            yield len(name) + 1
        elif previous in ("-u", "--user") and ":" in word:
            yield word.index(":") + 1
        else:
            yield None


def _naturally(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)
