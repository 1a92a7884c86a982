"""The public form of each kind of name: itself if it is known to be public, or else a pseudonym."""

import itertools
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Literal

from hangscope.errors import HangscopeError
from hangscope.hosts import fold_hosts, unfold_hosts
from hangscope.sharing import vocabulary as public
from hangscope.sharing.addresses import Addresses
from hangscope.sharing.literals import Literals, lowered

Kind = Literal["host", "domain", "user", "account", "path", "name", "launch", "arguments", "word"]
MAX_UNFOLDED = 200_000  # hosts, over all the folded sets of a capture
MAX_DIMENSIONS = 4
MAX_COMM_LENGTH = 15  # the kernel cuts a process's name to this
RANGES = re.compile(r"\d*\[([^\]]*)\]\d*")
_DELETED = " (deleted)"
_FILE_NAME = re.compile(r"[\w.+-]*|<[\w. -]+>|\[vdso\]|\(program\)")
_UNNUMBERED_STACK = re.compile(r"(stack \d+) \(.*\)")


class Pseudonyms:
    """One name gets one pseudonym throughout a capture."""

    def __init__(self, words: Iterable[str] = ()) -> None:
        """`words` are those of --redact, which are replaced even in public names."""
        self.addresses = Addresses()
        self.changed: dict[Kind, dict[str, str]] = defaultdict(dict)
        self._programs: set[str] = set()
        self._owners: dict[str, Kind] = {}  # the job's users, accounts and hosts
        self._words, self._owner_literals = Literals(), Literals()
        self._prefixes: dict[Kind, str] = {}
        self._unfolded = 0
        self.symbol = cache(self._symbol)
        self.refolded = cache(self._refold)
        for word in words:
            self._words.add(word)

    def add_owner(self, kind: Kind, name: str) -> None:
        """Note a host, user or account, so that it is also replaced inside a program's name."""
        key = lowered(name)
        if key and key != "localhost":
            self._owners.setdefault(key, kind)
            is_long = len(key) >= (5 if kind == "host" else 3)
            if is_long and key not in public.ordinary_words() and not key.isdecimal():
                self._owner_literals.add(key)

    def add_program(self, path: str) -> None:
        name = os.path.basename(path.removesuffix(_DELETED))
        if _FILE_NAME.fullmatch(name):
            self._programs |= {name, name[:MAX_COMM_LENGTH]}

    def is_program(self, name: str) -> bool:
        return name in self._programs

    def of(self, kind: Kind, name: str) -> str:
        given = self.changed[kind]
        key = lowered(name) if kind in ("host", "domain", "user", "account", "word") else name
        if key not in given:
            given[key] = f"{self._prefix(kind)}{len(given) + 1}" + ".example" * (kind == "domain")
        return given[key]

    def without_words(self, text: str) -> str:
        return self._words.replace(text, lambda key, *_: self.of("word", key))

    def name(self, name: str) -> str:
        """A thread, communicator or the like keeps its name only if a runtime chose it."""
        if not name or public.is_public_name(name):
            return self.without_words(name)
        if name in self._programs:
            return self.symbol(name)
        stack = _UNNUMBERED_STACK.fullmatch(name)
        return stack[1] if stack else self.of("name", name)

    def term(self, term: str) -> str:
        """A library's constant, function or variable is kept if each word in it is a library's."""
        return self.without_words(term) if public.is_library_term(term) else self.name(term)

    def host(self, host: str) -> str:
        if host in ("", "localhost"):
            return host
        label, dot, domain = host.partition(".")
        return self.addresses.ip(host) or (
            self.of("host", label) + (dot and f".{self.of('domain', domain)}")
        )

    def is_host(self, name: str) -> bool:
        return self._owners.get(lowered(name.partition(".")[0])) == "host"

    def hosts(self, folded: str) -> str:
        def rewrite(item: re.Match[str]) -> str:
            return self.refolded(item[0]) if "[" in item[0] else self.host(item[0])

        return re.sub(r"(?:\[[\d,-]*+\]|[^,])++", rewrite, folded)

    def address(self, text: str) -> str:
        """Replace an address, and keep the port or prefix length after it."""
        parts = re.fullmatch(r"(.*)([:/][0-9]{1,5})", text)
        if parts:
            return (self.addresses.ip(parts[1]) or self.of("name", parts[1])) + parts[2]
        return self.addresses.ip(text) or self.of("name", text)

    def code_path(self, path: str) -> str:
        """Keep the name of a program or source file, and its folders inside installed software."""
        stem = path.removesuffix(_DELETED)
        installed = None if "/../" in stem else public.INSTALLED.search(stem)
        cut = installed.start() + 1 if installed else stem.rfind("/") + 1
        kept = (
            self.symbol(part) if _FILE_NAME.fullmatch(part) else self.of("path", part)
            for part in stem[cut:].split("/")
        )
        return self._private_path(stem[:cut]) + "/".join(kept) + path[len(stem) :]

    def data_path(self, path: str) -> str:
        """Replace the private parts of a path."""
        # A folder has one pseudonym wherever it is, so prefixes stay prefixes.
        if public.KERNEL_FILE.fullmatch(path):
            return self.without_words(path)
        stem = path.removesuffix(_DELETED)
        name = os.path.basename(stem)
        if name and (name in self._programs or public.is_library_file(name)):
            return self._private_path(stem[: -len(name)]) + self.symbol(name) + path[len(stem) :]
        return self._private_path(stem) + path[len(stem) :]

    def _private_path(self, path: str) -> str:
        parts = path.split("/")
        return "/".join(map(self._path_part, ["", *parts], parts))

    def _path_part(self, parent: str, name: str) -> str:
        owner = self._owners.get(lowered(name))
        is_home = owner == "user" and parent.lower() in ("home", "users")
        if public.PUBLIC_FOLDER.fullmatch(name) and not is_home:
            return self.without_words(name)
        if owner:
            return self.of(owner, name)
        stem = public.DATA_ENDING.sub("", name)
        return self.of("path", stem) + name[len(stem) :]

    def _symbol(self, name: str) -> str:
        """Keep a public name, but for a user's or host's name inside it."""

        def replacement(key: str, start: int, end: int) -> str | None:
            is_inside_word = name[start - 1 : start].isalpha() or name[end : end + 1].isalnum()
            return None if is_inside_word and len(key) < 7 else self.of(self._owners[key], key)

        return self.without_words(self._owner_literals.replace(name, replacement))

    def _refold(self, folded: str) -> str:
        label, _, domain = folded.partition(".")
        ending = f".{self.of('domain', domain)}" if domain else ""
        self._unfolded += _count(label)
        is_cheap = self._unfolded < MAX_UNFOLDED and label.count("[") <= MAX_DIMENSIONS
        try:
            hosts = unfold_hosts(label) if is_cheap else []
        except HangscopeError:
            hosts = []
        new = fold_hosts(self.of("host", host) + ending for host in hosts)
        return new or f"{self._prefix('host')}[...]"

    def _prefix(self, kind: Kind) -> str:
        """Choose how pseudonyms begin. Real hosts may be called host1 and host2."""
        if kind not in self._prefixes:
            taken = {key.rstrip("0123456789") for key in self._owners if key[-1:].isdigit()}
            spare = (f"{kind[0]}anon{'x' * n}" for n in itertools.count())
            self._prefixes[kind] = next(p for p in itertools.chain([kind], spare) if p not in taken)
        return self._prefixes[kind]


def _count(folded: str) -> int:
    """Count the hosts of a folded set without unfolding it."""

    def size(ranges: str) -> int:
        spans = re.findall(r"(\d{1,9})(?:-(\d{1,9}))?", ranges)
        return sum(abs(int(last or first) - int(first)) + 1 for first, last in spans)

    return math.prod(size(ranges) for ranges in RANGES.findall(folded))
