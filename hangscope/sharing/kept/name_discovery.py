"""Hosts and people that a capture names only in passing: in logs, options and settings."""

import re

from hangscope.sharing.addresses import IPV4
from hangscope.sharing.kept.names import ACCOUNT_LABEL, HOST_LABEL, USER_LABEL, Names
from hangscope.sharing.kept.secrets import REMOVED
from hangscope.sharing.literals import lowered
from hangscope.sharing.pseudonyms import Kind
from hangscope.sharing.vocabulary import (
    CODE_FILE,
    DATA_ENDING,
    DOCUMENTATION_SITE,
    PUBLIC_FOLDER,
    ordinary_words,
)

_NAME = r"([A-Za-z][\w.-]{0,252}+)(?![\[(])"
_LIST = r"([A-Za-z][\w.:,-]{0,4000}+)(?!\[)"


def _given(label: str, value: str) -> str:
    """Return a pattern for NAME=value and --name value."""
    return rf"""(?i:{label}=["']?|(?<!\S)--?(?:\w{{1,20}}-)?{label} ){value}"""


# Each with whether it can also catch a word, as in "hostname: command not found".
_CLUES: list[tuple[Kind, str, bool]] = [
    ("host", _given(HOST_LABEL, _LIST), False),
    ("host", rf"(?<!\S)-H {_LIST}", True),
    ("host", rf"(?:://|[\w\]]@)(?=[a-z]){_NAME}", False),
    ("host", rf"^{_NAME}:/", False),  # a mount's source
    ("host", rf"(?i:{HOST_LABEL}): {{1,40}}{_NAME}", True),
    ("host", rf"\[{_NAME}:\d{{2,7}}(?::\d+)?\]|(?<![\w.-]){_NAME}:\d+:\d+ (?:\[|NCCL)", True),
    ("host", rf"(?i:\b(?:host|node|ssh) )(?=[\w.-]{{2,60}}\d){_NAME}", True),
    ("user", _given(USER_LABEL, _NAME), False),
    ("user", rf"/(?:home\d?|[Uu]sers)/{_NAME}|uid=\d+\({_NAME}", False),
    ("user", rf"\\(?i:users)\\{{1,2}}{_NAME}|(?<!\S)(?:-u ?|--user[ =])[\"']?{_NAME}:", False),
    ("user", rf"(?i:\b(?:logged|logging|signed) in as (?:user )?)[\"']?{_NAME}", False),
    ("user", rf"\blogin {_NAME}\s{{1,40}}password\b", False),
    ("host", rf"\bmachine {_NAME}\s{{1,40}}login\b", False),
    ("user", rf"://{_NAME}(?::\S{{0,9}})?@", False),
    ("user", r"(?<![\w.+:-])([A-Za-z][\w.+-]{0,63}+)@[a-z]", False),
    ("user", rf"(?i:{USER_LABEL}): {{1,40}}{_NAME}", True),
    ("account", _given(ACCOUNT_LABEL, _NAME), False),
    ("account", rf"(?i:{ACCOUNT_LABEL}): {{1,40}}{_NAME}|(?<!\S)-A {_NAME}", True),
]
_SYMBOL_VERSION = re.compile(r"[\w.]*@(plt|got)\b")
_NUMBERED = re.compile(r"(?<![A-Za-z0-9])[A-Za-z][A-Za-z0-9-]{0,62}\d")


def learn_host(names: Names, host: str, doubtful: bool = False) -> None:
    if IPV4.fullmatch(host) or ":" in host or DOCUMENTATION_SITE.fullmatch(host):
        return
    label, _, domain = host.partition(".")
    names.learn("host", label, doubtful)
    if "." in domain:
        names.learn("domain", domain, doubtful)


def learn_from(names: Names, text: str) -> None:
    for kind, pattern, doubtful in _CLUES:
        for match in re.finditer(pattern, text, re.MULTILINE):
            if _SYMBOL_VERSION.match(text, match.start(), match.end() + 4):
                continue
            for item in match[match.lastindex or 0].split(","):
                name = item.partition(":")[0].rstrip(".-")
                if _could_be_name(name):
                    is_doubtful = doubtful and name.isalpha()
                    if kind == "host":
                        learn_host(names, name, is_doubtful)
                    else:
                        names.learn(kind, name, is_doubtful)
    names.learn_relatives(set(_NUMBERED.findall(text)))


def _could_be_name(name: str) -> bool:
    is_file = CODE_FILE.fullmatch(name) or DATA_ENDING.search(name)
    is_known = lowered(name) in ordinary_words() or PUBLIC_FOLDER.fullmatch(name)
    return name[:1].isalpha() and name != REMOVED and not is_file and not is_known
