"""Replacing the names, paths, addresses and secrets that patterns can find in free text."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from hangscope.logs.lines import strip_escapes
from hangscope.model.privacy import Privacy
from hangscope.sharing import vocabulary as public
from hangscope.sharing.addresses import HARDWARE_ADDRESS, IPV4, IPV6
from hangscope.sharing.kept.name_discovery import learn_from, learn_host
from hangscope.sharing.kept.names import Names
from hangscope.sharing.kept.secrets import REMOVED, is_secret_name, without_secrets
from hangscope.sharing.literals import Literals, lowered
from hangscope.sharing.pseudonyms import Pseudonyms

MIN_SECRET_LENGTH = 6  # to be looked for where nothing labels it
MAX_LITERAL_LENGTH = 500
_CONTEXT = 80
_WORD = r"[\w.+%~-]"
_FOLDED = r"[A-Za-z][\w-]{0,62}+(?:\[[\d,:-]++\][\w-]{0,62}+){1,4}(?:\.[A-Za-z][\w-]*+){0,9}"
_SPACED_NAME = rf"{_WORD}++(?: {_WORD}++){{0,4}}"
_SPACED_FILE = r"(?:[\w+%~-]++ ){1,2}[\w+%~-]++\.[A-Za-z][\w.]*"
# A space lies within a path if quotes say so, or if more of it or its file's ending follows.
_SPACED_PATH = (
    rf"(?<=[\"'])(?:/{_SPACED_NAME}){{1,40}}/?(?=[\"'])"
    rf"|(?<![^\s=:(])/(?:{_SPACED_NAME}/){{1,40}}(?:{_SPACED_FILE}|[\w.+%~@=/-]*+)"
)
_WINDOWS_PATH = (
    rf"(?:[A-Za-z]:|\\)\\{{1,2}}(?:{_SPACED_NAME}\\{{1,2}}){{1,40}}(?:{_SPACED_FILE}|{_WORD}*+)"
)
_TOKEN = re.compile(
    r"(?P<url>(?P<scheme>[A-Za-z][\w+]{0,30}://)(?P<site>[\w.:,@%\[\]-]*+)"
    r"""(?P<page>/[^\s?#"'<>;,)]*+)?(?P<query>[?#][^\s"'<>]++)?)"""
    rf"|(?P<hardware>{HARDWARE_ADDRESS})|(?P<ipv6>{IPV6})|(?P<folded>{_FOLDED})"
    rf"|(?P<windows>{_WINDOWS_PATH})|(?P<spaced>{_SPACED_PATH})"
    rf"|(?P<path>{_WORD}*+(?:/[\w.+%~@=-]*+)++)|(?P<word>{_WORD}++)"
)
_INVISIBLE = re.compile(
    "[\x00-\x08\ufeff\u200b\ufffd]"
)  # could hide a name from us, but not a reader
_VERSION_FOLLOWS = re.compile(r"(?i:version:? ?|(?<![a-z])v|\.so\.)\Z")


class Scrubber:
    def __init__(self, pseudonyms: Pseudonyms) -> None:
        self.secrets: set[str] = set()  # those that were removed, in lower case
        self._pseudonyms, self._addresses = pseudonyms, pseudonyms.addresses
        self._names = Names(pseudonyms)
        self._literals = Literals()
        self._literal_paths: set[str] = set()
        self._replaced_paths: dict[str, str] = {}

    def learn(
        self,
        strings: Mapping[Privacy, Iterable[Any]],
        hosts: Iterable[str],
        users: Iterable[str],
        environment: Mapping[str, str],
    ) -> None:
        """Learn from the whole capture which words are private, wherever else they stand."""
        for host in hosts:
            learn_host(self._names, host)
        for user in users:
            self._names.learn("user", user)
        for account in strings[Privacy.ACCOUNT]:
            self._names.learn("account", account)
        settings = [*strings[Privacy.SETTING], *environment.items()]
        for name, value in settings:
            if is_secret_name(name):
                self._learn_secret(value)
        texts = [*strings[Privacy.OUTPUT], *strings[Privacy.ERROR], *strings[Privacy.SOURCE]]
        texts += map(shlex.join, strings[Privacy.COMMAND])
        texts += map("=".join, strings[Privacy.SETTING])
        for text in texts:
            learn_from(self._names, without_secrets(_plain(text), self._learn_from_prose))
        paths = [*strings[Privacy.PATH], *strings[Privacy.CODE_PATH]]
        learn_from(self._names, "\n".join({os.path.dirname(path) for path in paths}))
        for path in paths:
            self._learn_path(path)

    def text(self, text: str) -> str:
        text = self._pseudonyms.without_words(without_secrets(_plain(text), self._note_secret))
        return self._tokens(self._without_literals(text), "")

    def _learn_from_prose(self, value: str) -> None:
        if not value.isalpha() or len(value) > 14 or " " in value:  # not "token: mismatch"
            self._learn_secret(value)

    def _learn_secret(self, secret: str) -> None:
        """Note a secret, so that it is also removed where it has no label."""
        for form in {secret, secret.rstrip(",;.)]}\"'")}:
            fits = MIN_SECRET_LENGTH <= len(form) <= MAX_LITERAL_LENGTH
            if fits and lowered(form) not in public.ordinary_words() and form[0] != "/":
                self._literals.add(form)

    def _learn_path(self, path: str) -> None:
        """Note its parts, so that they are found alone and with spaces in them."""
        if not path.startswith("/") or public.KERNEL_FILE.fullmatch(path):
            return
        for part in public.INSTALLED.split(path.removesuffix(" (deleted)"))[0].split("/"):
            if not 5 < len(part) <= MAX_LITERAL_LENGTH or part.isalpha() or self._is_kept(part):
                continue
            if not re.fullmatch(f"{_WORD}+", part) or public.DATA_ENDING.search(part):
                self._literal_paths.add(lowered(part))
                self._literals.add(part)
            elif re.search("[A-Za-z]{3}", part) and not self._names.is_distinctive(part):
                self._names.learn("path", part)

    def _path(self, path: str) -> str:
        original = "/".join(self._replaced_paths.get(part, part) for part in path.split("/"))
        if public.CODE_FILE.fullmatch(path):
            return self._pseudonyms.code_path(original)
        return self._pseudonyms.data_path(original)

    def _note_secret(self, secret: str) -> None:
        self.secrets.add(lowered(secret))

    def _without_literals(self, text: str) -> str:
        def replacement(key: str, start: int, end: int) -> str:
            if key in self._literal_paths:
                new = self._pseudonyms.data_path(text[start:end])
                self._replaced_paths[new] = text[start:end]
                return new
            self._note_secret(key)
            return REMOVED

        return self._literals.replace(text, replacement)

    def _is_kept(self, name: str) -> bool:
        is_program = self._pseudonyms.is_program(name) and not self._names.knows("user", name)
        return is_program or public.is_library_file(name) or bool(public.CODE_FILE.fullmatch(name))

    def _tokens(self, text: str, lead: str) -> str:
        def rewrite(match: re.Match[str]) -> str:
            token, (start, end) = match[0], match.span()
            before = (lead + text[max(0, start - _CONTEXT) : start])[-_CONTEXT:]
            if match["url"]:
                return self._url(match)
            if match["hardware"]:
                return self._addresses.hardware(token)
            if match["ipv6"]:
                return self._ipv6(token)
            if match["folded"]:
                name, bracket, rest = token.partition("[")
                return self._names.folded(token) or (
                    self._word(name, before, bracket) + bracket + self._tokens(rest, bracket)
                )
            if match["windows"]:
                return token[:2] + self._path(token[2:].replace("\\", "/")).replace("/", "\\")
            core = token.rstrip(".")  # a sentence may end here
            if match["spaced"] or (match["path"] and _is_path(core)):
                return self._path(core) + token[len(core) :]
            after = text[end : end + _CONTEXT]
            return re.sub(r"[^/@=]+", lambda part: self._word(part[0], before, after), token)

        return _TOKEN.sub(rewrite, text)

    def _url(self, match: re.Match[str]) -> str:
        site, page = match["site"], match["page"] or ""
        if public.DOCUMENTATION_SITE.fullmatch(site):
            page = self._pseudonyms.symbol(page)
        else:
            site, page = self._tokens(site, "//"), self._path(page)
        return (
            self._pseudonyms.symbol(match["scheme"])
            + site
            + page
            + (f"?{REMOVED}" if match["query"] else "")
        )

    def _ipv6(self, token: str) -> str:
        address, _, port = token.rpartition(":")
        if new := self._addresses.ip(token):
            return new
        new = self._addresses.ip(address)
        return f"{new}:{port}" if new else token

    def _word(self, word: str, before: str, after: str) -> str:
        core = word.rstrip(".")
        label, dot, _ = core.partition(".")
        if dot and len(core) < 254 and not public.DOCUMENTATION_SITE.fullmatch(core):
            is_file = self._is_kept(core) or public.DATA_ENDING.search(core)
            qualifies = self._names.knows("host", label) and self._names.is_distinctive(label)
            is_host = public.DOMAIN_NAME.fullmatch(lowered(core)) or (
                qualifies and core[-1].isalpha() and not is_file
            )
            if is_host and not after.startswith(("@", "(")):
                return self._pseudonyms.host(core) + word[len(core) :]

        def address(match: re.Match[str]) -> str:
            lead = before[-10:] + word[max(0, match.start() - 10) : match.start()]
            if match[0] not in self._addresses.changed and _VERSION_FOLLOWS.search(lead):
                return match[0]
            return self._addresses.ip(match[0]) or match[0]

        return self._names.replace(IPV4.sub(address, word) if dot else word, before, after)


def _plain(text: str) -> str:
    return _INVISIBLE.sub("", strip_escapes(text))


def _is_path(token: str) -> bool:
    """Tell a path from MB/s, read/write, 10.0.0.0/8, 12/25/2026 or the module openmpi/4.1."""
    if not re.search(r"[^\W\d]", token):
        return token.startswith("/") and token.count("/") > 1
    if token.startswith(("/", "./", "../", "~")):
        return True
    if public.CODE_FILE.fullmatch(token) or public.DATA_ENDING.search(token):
        return True
    return token.count("/") > 1 and not public.ordinary_words().issuperset(token.split("/"))
