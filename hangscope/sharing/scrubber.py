"""Rewriting one string for the public, according to what kind of string it is."""

import re
from collections.abc import Iterable
from functools import cache

from hangscope.logs.lines import strip_escapes
from hangscope.sharing import vocabulary as public
from hangscope.sharing.addresses import HARDWARE_ADDRESS, IPV4, IPV6, Addresses
from hangscope.sharing.literals import Literals, lowered
from hangscope.sharing.names import Names
from hangscope.sharing.secrets import REMOVED, without_branded_secrets, without_secrets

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
_KERNEL_OBJECT = re.compile(r"(pipe|socket):\[\d+\]|anon_inode:\[?[a-z_]+\]?|\[vdso\]")
_VERSION_FOLLOWS = re.compile(r"(?i:version:? ?|(?<![a-z])v|\.so\.)\Z")
_DELETED = " (deleted)"
_HOMES = ("home", "users", "Users")


class Scrubber:
    def __init__(self, words: Iterable[str] = ()) -> None:
        """`words` are removed wherever they stand."""
        self.names, self.addresses = Names(), Addresses()
        self.programs: set[str] = set()  # names of executables and libraries, which are kept
        self.secrets: set[str] = set()  # those that were removed, in lower case
        self._literals = Literals()
        self._words = {lowered(word) for word in words}
        self._literal_paths: set[str] = set()
        self._own_paths: set[str] = set()
        self.code = cache(self._code)
        for word in self._words:
            self._literals.add(word)

    def learn_secret(self, secret: str) -> None:
        """So that it also goes where it is printed bare."""
        for form in {secret, secret.rstrip(",;.)]}\"'")}:
            fits = MIN_SECRET_LENGTH <= len(form) <= MAX_LITERAL_LENGTH
            if fits and lowered(form) not in public.ordinary_words() and form[0] != "/":
                self._literals.add(form)

    def learn_path(self, path: str) -> None:
        """So that its parts are known in a log, alone or with spaces in them."""
        if not path.startswith("/") or public.HARDWARE.match(path):
            return
        for part in _split_installed(path.removesuffix(_DELETED))[0].split("/"):
            if not 5 < len(part) <= MAX_LITERAL_LENGTH or part.isalpha() or self._is_kept(part):
                continue
            if not re.fullmatch(f"{_WORD}+", part) or public.DATA_ENDING.search(part):
                self._literal_paths.add(lowered(part))
                self._literals.add(part)
            elif re.search("[A-Za-z]{3}", part) and not self.names.is_distinctive(part):
                self.names.learn("path", part)

    def text(self, text: str, before: str = "") -> str:
        """Anything at all. `before` is what introduces it, such as an option's name."""
        text = self._without_literals(without_secrets(plain(text), self._note_secret))
        return self._tokens(text, before)

    def _code(self, name: str) -> str:
        """The name of a function, library, program or product: no paths, and no prose."""
        name = self._without_literals(without_branded_secrets(plain(name), self._note_secret))
        name = IPV4.sub(lambda match: self.addresses.changed.get(match[0], match[0]), name)
        return self.names.replace(name, in_code=True)

    def path(self, path: str, is_code: bool = False) -> str:
        """A folder has one pseudonym wherever it is, so prefixes stay prefixes."""
        if _KERNEL_OBJECT.fullmatch(path):
            return path
        if public.HARDWARE.fullmatch(path):
            return self._without_literals(path)
        stem = path.removesuffix(_DELETED)
        private, installed = _split_installed(stem)
        *folders, name = private.split("/")
        parts = [self._folder(*pair) for pair in zip(["", *folders], folders, strict=False)]
        if is_code or self._is_kept(name) or "bin" in list(filter(None, folders))[-1:]:
            parts.append(self.code(name))
        else:
            parts.append(self._folder(folders[-1] if folders else "", name))
        return "/".join(parts) + self.code(installed) + path[len(stem) :]

    def host(self, host: str) -> str:
        if host in ("", "localhost"):
            return host
        label, dot, domain = host.partition(".")
        return self.addresses.ip(host) or (
            self.names.pseudonym("host", label)
            + (dot and f".{self.names.pseudonym('domain', domain)}")
        )

    def hosts(self, folded: str) -> str:
        def rewrite(match: re.Match[str]) -> str:
            item = match[0]
            return (self.names.folded(item, True) if "[" in item else None) or self.host(item)

        return re.sub(r"(?:\[[\d,-]*+\]|[^,])++", rewrite, folded)

    def endpoint(self, text: str, separator: str) -> str:
        """An address, and after the separator its port or its prefix length."""
        address, _, number = text.rpartition(separator)
        new = self.addresses.ip(address) if number.isdecimal() else None
        return f"{new}{separator}{number}" if new else self.text(text)

    def _note_secret(self, secret: str) -> None:
        self.secrets.add(lowered(secret))

    def _without_literals(self, text: str) -> str:
        def replacement(key: str, start: int, end: int) -> str:
            if key in self._words:
                return self.names.pseudonym("word", key)
            if key in self._literal_paths:
                return self._private(text[start:end])
            self._note_secret(key)
            return REMOVED

        return self._literals.replace(text, replacement)

    def _is_kept(self, name: str) -> bool:
        is_program = name in self.programs and not self.names.knows("user", name)
        return is_program or bool(public.CODE_FILE.fullmatch(name))

    def _folder(self, parent: str, name: str) -> str:
        is_user = self.names.knows("user", name)
        if public.PUBLIC_FOLDER.fullmatch(name) and not (is_user and parent in _HOMES):
            return self.code(name)
        for kind in ("user", "account", "host"):
            if self.names.knows(kind, name):
                return self.names.pseudonym(kind, name)
        return name if name in self._own_paths or name == REMOVED else self._private(name)

    def _private(self, name: str) -> str:
        stem = public.DATA_ENDING.sub("", name)
        new = self.names.pseudonym("path", stem) + name[len(stem) :]
        self._own_paths.add(new)
        return new

    def _tokens(self, text: str, lead: str) -> str:
        def rewrite(match: re.Match[str]) -> str:
            token, (start, end) = match[0], match.span()
            before = (lead + text[max(0, start - _CONTEXT) : start])[-_CONTEXT:]
            if match["url"]:
                return self._url(match)
            if match["hardware"]:
                return self.addresses.hardware(token)
            if match["ipv6"]:
                return self._ipv6(token)
            if match["folded"]:
                name, bracket, rest = token.partition("[")
                return self.names.folded(token) or (
                    self._word(name, before, bracket) + bracket + self._tokens(rest, bracket)
                )
            if match["windows"]:
                return token[:2] + self.path(token[2:].replace("\\", "/")).replace("/", "\\")
            core = token.rstrip(".")  # a sentence may end here
            if match["spaced"] or (match["path"] and _is_path(core)):
                return self.path(core) + token[len(core) :]
            after = text[end : end + _CONTEXT]
            return re.sub(r"[^/@=]+", lambda part: self._word(part[0], before, after), token)

        return _TOKEN.sub(rewrite, text)

    def _url(self, match: re.Match[str]) -> str:
        site, page = match["site"], match["page"] or ""
        if public.DOCUMENTATION_SITE.fullmatch(site):
            page = self.code(page)
        else:
            site, page = self._tokens(site, "//"), self.path(page)
        return self.code(match["scheme"]) + site + page + (f"?{REMOVED}" if match["query"] else "")

    def _ipv6(self, token: str) -> str:
        address, _, port = token.rpartition(":")
        if new := self.addresses.ip(token):
            return new
        new = self.addresses.ip(address)
        return f"{new}:{port}" if new else token

    def _word(self, word: str, before: str, after: str) -> str:
        core = word.rstrip(".")
        label, dot, _ = core.partition(".")
        if dot and len(core) < 254 and not public.DOCUMENTATION_SITE.fullmatch(core):
            is_file = self._is_kept(core) or public.DATA_ENDING.search(core)
            qualifies = self.names.knows("host", label) and self.names.is_distinctive(label)
            is_host = public.DOMAIN_NAME.fullmatch(lowered(core)) or (
                qualifies and core[-1].isalpha() and not is_file
            )
            if is_host and not after.startswith(("@", "(")):
                return self.host(core) + word[len(core) :]

        def address(match: re.Match[str]) -> str:
            lead = before[-10:] + word[max(0, match.start() - 10) : match.start()]
            if match[0] not in self.addresses.changed and _VERSION_FOLLOWS.search(lead):
                return match[0]
            return self.addresses.ip(match[0]) or match[0]

        return self.names.replace(IPV4.sub(address, word) if dot else word, before, after)


def plain(text: str) -> str:
    return _INVISIBLE.sub("", strip_escapes(text))


def _split_installed(path: str) -> tuple[str, str]:
    found = public.INSTALLED.search(path)
    cut = found.start() + 1 if found and "/../" not in path[found.start() :] else len(path)
    return path[:cut], path[cut:]


def _is_path(token: str) -> bool:
    """Not MB/s, read/write, 10.0.0.0/8, 12/25/2026 or the module openmpi/4.1."""
    if not re.search(r"[^\W\d]", token):
        return token.startswith("/") and token.count("/") > 1
    if token.startswith(("/", "./", "../", "~")):
        return True
    if public.CODE_FILE.fullmatch(token) or public.DATA_ENDING.search(token):
        return True
    return token.count("/") > 1 and not public.ordinary_words().issuperset(token.split("/"))
