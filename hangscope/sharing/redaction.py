"""Building the public copy of a capture. A string enters it only as its field's class allows."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from hangscope.analysis.rules.signatures import BUILT_IN, load_folders
from hangscope.logs.lines import lines_of
from hangscope.model.capture import Capture
from hangscope.model.privacy import Privacy
from hangscope.sharing.addresses import IPV4
from hangscope.sharing.fields import rewritten, visit_strings
from hangscope.sharing.kept.scrubber import Scrubber
from hangscope.sharing.known_text import KnownText, phrases_in_use
from hangscope.sharing.pseudonyms import Pseudonyms
from hangscope.sharing.settings import public_command, public_value
from hangscope.sharing.source import without_source

Strings = dict[Privacy, dict[Any, None]]  # each class's distinct values, in the order met
_NUMBERS = re.compile(r"[0-9][0-9,.:+_TZ-]*+")
# Text that a parser took for a function: it has quotes, or words with none of C++'s punctuation.
_NOT_A_SYMBOL = re.compile(r'"\w|^(?!operator )[^\s:<(\[]+:?( [^:<(\[]*)$|^\w+:$')
# The analysis tells a launch by srun from how its name begins.
_LAUNCH_BY_SRUN = re.compile(r"step |slurm\.pmix\.|")


@dataclass
class Private:
    """What is known to be private from outside the capture."""

    words: Sequence[str] = ()
    hosts: Sequence[str] = ()
    users: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)  # only its secrets are used
    source: bool = True  # source text, and the values of variables
    output: bool = True  # whatever the logs and exceptions say beyond known messages


@dataclass
class Redaction:
    capture: Capture
    changed: dict[str, dict[str, str]]  # for each kind of name, the pseudonyms
    secrets: int  # found in the text that the user asked to keep
    lines_left_out: int = 0


def redact(capture: Capture, private: Private | None = None) -> Redaction:
    private = private or Private()
    if private.source:
        capture = without_source(capture)
    strings = strings_in(capture)
    rules = _Rules(capture, strings, private)
    # Hosts come first and in order, so that their pseudonyms fold as they did.
    strings[Privacy.HOST] = dict.fromkeys(sorted(strings[Privacy.HOST], key=_natural_order))
    new = {
        kind: {value: rules.public(kind, value) for value in strings[kind]}
        for kind in dict.fromkeys((Privacy.HOST, Privacy.USER, Privacy.ADDRESS, *strings))
    }
    public = rewritten(capture, lambda kind, value: new[kind][value])
    changed = {str(kind): names for kind, names in rules.pseudonyms.changed.items()}
    changed["address"] = rules.pseudonyms.addresses.changed
    return Redaction(public, changed, len(rules.scrubber.secrets), rules.known.lines_left_out)


def strings_in(capture: Capture) -> Strings:
    strings: Strings = defaultdict(dict)

    def note(kind: Privacy, value: Any) -> Any:
        strings[kind][value] = None
        return value

    visit_strings(capture, note)
    return strings


class _Rules:
    """What each class of string becomes."""

    def __init__(self, capture: Capture, strings: Strings, private: Private) -> None:
        self._private = private
        self.pseudonyms = pseudonyms = Pseudonyms(private.words)
        hosts = [*strings[Privacy.HOST], *private.hosts]
        users = [*strings[Privacy.USER], *private.users]
        for user in users:
            pseudonyms.add_owner("user", user)
        for account in strings[Privacy.ACCOUNT]:
            pseudonyms.add_owner("account", account)
        for host in hosts:
            if not IPV4.fullmatch(host):
                pseudonyms.add_owner("host", host.partition(".")[0])
        for path in strings[Privacy.CODE_PATH]:
            pseudonyms.add_program(path)
        phrases = phrases_in_use(load_folders([BUILT_IN]), lines_of(capture.logs))
        self.known = KnownText(pseudonyms, phrases)
        self.scrubber = Scrubber(pseudonyms)
        if not (private.source and private.output):
            self.scrubber.learn(strings, hosts, users, private.environment)

    def public(self, kind: Privacy, value: Any) -> Any:
        pseudonyms = self.pseudonyms
        if not value:
            return value
        match kind:
            case Privacy.SYMBOL if _NOT_A_SYMBOL.search(value):
                return pseudonyms.of("name", value)
            case Privacy.PUBLIC | Privacy.SYMBOL:
                return pseudonyms.symbol(value)
            case Privacy.CODE_PATH:
                return pseudonyms.code_path(value)
            case Privacy.NUMBERS:
                return value if _NUMBERS.fullmatch(value) else pseudonyms.of("name", value)
            case Privacy.NAME:
                return pseudonyms.name(value)
            case Privacy.PATH:
                return pseudonyms.data_path(value)
            case Privacy.HOST:
                return pseudonyms.host(value)
            case Privacy.HOSTS:
                return pseudonyms.hosts(value)
            case Privacy.USER:
                return pseudonyms.of("user", value)
            case Privacy.ACCOUNT:
                return pseudonyms.of("account", value)
            case Privacy.ADDRESS:
                return pseudonyms.address(value)
            case Privacy.LAUNCH:
                return "".join(_LAUNCH_BY_SRUN.findall(value)[:1]) + pseudonyms.of("launch", value)
            case Privacy.COMMAND:
                return public_command(value, pseudonyms)
            case Privacy.SETTING:
                return pseudonyms.term(value[0]), public_value(value[1], pseudonyms)
            case Privacy.SENTENCE:
                return self.known.sentence(value)
            case Privacy.SOURCE if self._private.source:
                return pseudonyms.of("name", value)
            case Privacy.ERROR if self._private.output:
                return self.known.error(value)
            case Privacy.OUTPUT if self._private.output:
                return self.known.log(value)
            case Privacy.SOURCE | Privacy.ERROR | Privacy.OUTPUT:
                return self.scrubber.text(value)
        return ""


def _natural_order(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)
