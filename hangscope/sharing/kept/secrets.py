"""Recognising credentials: by their label, their maker's prefix, or their look."""

import re
from collections.abc import Callable

REMOVED = "REDACTED"
_NAME = (
    r"(?:passw(?:or)?d|passphrase|secret|token|credentials?|cookie|authorization|[-_.]auth|\bauth"
    r"|(?:api|access|auth|private|license|secret|[-_.])key|[-_.]pass|[-_]pwd?|\bpwd(?!=/)"
    r"|precondition_transports)s??(?<!tokens)"
    r"(?:(?![a-z])|(?-i:(?<=[a-z])(?=[A-Z])))[\w-]{0,40}+"  # tokenValue, but not tokenizer
)
_SECRET_NAME = re.compile(rf"{_NAME}\Z|\A--?(?:key|pass)\Z", re.IGNORECASE)
_VALUE = (
    r"""(?:\\?"(?P<double>[^"\n]{1,4000}?)\\?"|'(?P<single>[^'\n]{1,4000})'"""
    r"""|["']?(?P<bare>[^\s"']\S*))"""
)
_LABELLED = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,9}-----(?P<block>(?s:.)*?)(?=-----END|\Z)",
        # A log's head or tail may begin inside a key.
        r"\A(?P<block>[A-Za-z0-9+/=\s]++)(?=-----END [A-Z ]{0,30}PRIVATE KEY)",
        r"://[^\s/:@]{0,200}:(?P<password>[^\s]{1,400})@(?=[\w\[])",
        r"://(?P<user>[^\s/:@]{20,400})@",
        r"(?:authorization|cookie)[\"']?: ?[\"']?(?:(?:bearer|basic|token) )?(?P<rest>[^\n\"']+)",
        r"\bbearer (?P<token>[\w.~+/=-]{8,})",
        r"(?<!\S)(?:-u|--user)[ =][^\s:]{1,64}:(?P<password>\S+)",
        r"\b(?:key|pass|pw)[=:] ?[\"']?(?P<word>(?=\S{0,80}\d)[^\s\"']{7,})",
        r"\bsshpass -p ?" + _VALUE,
        r"\b(?:mysql\w*|mariadb\S*|7za?) [^\n]{0,300}?(?<!\S)-p(?! )" + _VALUE,
        r"\b(?:login|mongo\w*|sqlcmd|ipmitool|unzip) [^\n]{0,300}?(?<!\S)-p +" + _VALUE,
        r"\b(?:login|machine) \S{1,200}\s{1,40}password +(?P<netrc>\S+)",
        rf"{_NAME}(?: [^<>\n]{{0,200}})?>(?P<element>[^<\n]{{1,4000}})</",
        rf"""{_NAME}["'] {{0,9}}(?:,|value=) {{0,9}}[bu]?(?=["']){_VALUE}""",
        rf"""{_NAME}\\?["']?\]?[ \t]{{0,40}}(?:=>|:=|=|:(?!:))[ \t]{{0,40}}{_VALUE}""",
        rf"(?<!\S)(?:--?|-(?:g?env|-?mca) |setenv )[\w.-]{{0,60}}?{_NAME} +(?!-){_VALUE}",
        r"(?:password|passphrase|secret|token|api key) (?:is |was )?(?P<word>(?=\S{0,80}\d)\S{6,})",
    )
]
_BRANDED = re.compile(
    r"(?<![A-Za-z0-9])(?:(?:gh[pousr]_|github_pat_|glpat-|xox[a-z]-|sk-|[sr]k_(?:live|test)_|AIza"
    r"|pypi-|ya29\.)[\w-]{16,}|(?:hf|npm)_[A-Za-z0-9]{20,}|A[KS]IA[A-Z0-9]{12,}"
    r"|eyJ[\w-]{8,}+\.[\w.-]{8,})"
)
_LONG_RUN = re.compile(r"(?<![\w+-])[\w+-]{20,}+={0,2}", re.ASCII)
_OPAQUE = re.compile(r"[0-9a-f]{32}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_SYLLABLE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
_HARMLESS = re.compile(rf"\W*(\d{{1,3}}|true|false|none|null|yes|no|on|off|{REMOVED})?\W*", re.I)

OnSecret = Callable[[str], object]


def is_secret_name(name: str) -> bool:
    """Whether a variable or option is named like a credential."""
    return len(name) < 200 and " " not in name and bool(_SECRET_NAME.search(name))


def _is_harmless(value: str) -> bool:
    return len(value) < 20 and bool(_HARMLESS.fullmatch(value))


def without_secrets(text: str, found: OnSecret) -> str:
    def remove_value(match: re.Match[str]) -> str:
        start, end = match.span(match.lastgroup or 0)
        if _is_harmless(value := match.string[start:end]):
            return match[0]
        found(value)
        return match.string[match.start() : start] + REMOVED + match.string[end : match.end()]

    def remove_random(match: re.Match[str]) -> str:
        return _removed(match[0], found) if _looks_random(match[0]) else match[0]

    for pattern in _LABELLED:
        text = pattern.sub(remove_value, text)
    return _LONG_RUN.sub(remove_random, _BRANDED.sub(lambda match: _removed(match[0], found), text))


def _removed(secret: str, found: OnSecret) -> str:
    found(secret)
    return REMOVED


def _looks_random(run: str) -> bool:
    """Whether a long run of letters and digits looks like a key."""
    # Names are made of words. Random text changes between cases and digits all the time.
    if run.startswith("_Z"):  # a C++ symbol in a backtrace
        return False
    return bool(_OPAQUE.search(run)) or any(
        len(_SYLLABLE.findall(part)) * 3 > len(part)
        for part in re.findall(r"[A-Za-z0-9]{16,}", run)
        if not re.fullmatch(r"(0x)?[0-9a-fA-F]+", part)
    )
