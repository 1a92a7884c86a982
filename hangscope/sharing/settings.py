"""The public forms of environment variables and command lines."""

import os
import re
from collections.abc import Iterator, Sequence

from hangscope.model.environment import allowed_environment
from hangscope.model.roles import is_launcher
from hangscope.sharing.pseudonyms import Pseudonyms
from hangscope.sharing.vocabulary import is_public_name

_NUMBER = re.compile(r"-?[0-9]{1,10}[kKmMgGs]?[bB]?|[0-9]{1,4}([-.][0-9]{1,4}){1,2}")
_IPV4 = re.compile(r"[0-9]{1,3}(\.[0-9]{1,3}){3}")
# The launchers' options, without their dashes, by what follows them.
_FLAGS = re.compile(
    r"[lvuK]|label|verbose|unbuffered|oversubscribe|allow-run-as-root|tag-output|prepend-rank"
    r"|report-bindings|display-map|use-hwthread-cpus|overlap|overcommit|exact|exclusive|genvall"
    r"|standalone|kill-on-bad-exit|get-stack-traces|no[-_]python|[nNc][0-9]{1,7}"
)
_WITH_VALUE = re.compile(
    r"[nNcs]|np|ppn|perhost|npernode|ntasks(-per-node)?|nodes|cpus-per-task|gpus(-per-(node|task))?"
    r"|mpi|cpu[-_]bind|distribution|mem(-per-cpu)?|(map|rank)-by|bind-to|launcher|bootstrap|iface"
    r"|timeout|nnodes|nproc[-_]per[-_]node|node[-_]rank|master[-_]port|rdzv[-_]backend"
    r"|max[-_]restarts|num[-_](gpus|nodes|processes|machines)|kill-on-bad-exit"
)
_WITH_HOSTS = re.compile(r"[Hw]|hosts?|nodelist|master[-_]addr")
_WITH_PATH = re.compile(r"f|hostfile|machinefile|rankfile|wdir|wd|chdir|prefix|output|error")
_WITH_SETTING = re.compile(r"(g|prte|pmix)?mca|g?env")


def public_value(value: str, pseudonyms: Pseudonyms) -> str:
    """Keep the numbers and known keywords of a setting. Equal values stay equal."""
    if re.search(r"\s|@|://", value.strip()):  # options for another program, or a URL
        return pseudonyms.of("name", value)
    return re.sub(r"[^,:;=^\s]+", lambda item: _item(item[0], pseudonyms), value)


def public_command(words: Sequence[str], pseudonyms: Pseudonyms) -> tuple[str, ...]:
    """Keep the program and a launcher's known options. One pseudonym stands for all the rest."""
    rest, public = list(words[:1000]), []
    is_launching = bool(rest) and is_launcher(os.path.basename(rest[0]), rest)
    while rest:
        if is_launching and (option := list(_option(rest, pseudonyms))):
            public += option
            del rest[: len(option)]
        elif not public or _is_program(rest[0], public[-1], is_launching, pseudonyms):
            name = os.path.basename(rest[0])
            is_launching &= not public or is_launcher(name, ())
            public.append(_program(rest.pop(0), pseudonyms))
        else:
            return (*public, f"[{pseudonyms.of('arguments', ' '.join(rest))}]")
    return tuple(public)


def _item(item: str, pseudonyms: Pseudonyms) -> str:
    head, slash, tail = item.partition("/")
    if _NUMBER.fullmatch(item):
        return pseudonyms.without_words(item)
    if _IPV4.fullmatch(head):
        return pseudonyms.address(item)
    if slash and head and _NUMBER.fullmatch(tail):  # a module and its version
        return f"{pseudonyms.name(head)}/{tail}"
    if slash or item.endswith((".so", ".dat")):
        return pseudonyms.data_path(item)
    return pseudonyms.host(item) if pseudonyms.is_host(item) else pseudonyms.name(item)


def _is_program(word: str, before: str, is_launching: bool, pseudonyms: Pseudonyms) -> bool:
    """Whether a launcher or an interpreter is told to run this word."""
    name = os.path.basename(word)
    is_known = pseudonyms.is_program(name) or is_launcher(name, ()) or name.startswith("python")
    return is_known and (is_launching or os.path.basename(before).startswith("python"))


def _program(word: str, pseudonyms: Pseudonyms) -> str:
    folder, slash, name = word.rpartition("/")
    if is_public_name(name):
        return pseudonyms.data_path(folder + slash) + pseudonyms.name(name)
    return pseudonyms.data_path(word)


def _option(words: list[str], pseudonyms: Pseudonyms) -> Iterator[str]:
    """Yield a public word for each word of the known option that comes first, if one does."""
    option, equals, attached = words[0].partition("=")
    name = option.lstrip("-") if option.startswith("-") else ""
    if _FLAGS.fullmatch(name) and not equals:
        yield option
    elif _WITH_SETTING.fullmatch(name) and not equals and len(words) > 2 and "=" not in words[1]:
        is_known = _is_setting(f"OMPI_MCA_{words[1]}" if "mca" in name else words[1])
        value = public_value(words[2], pseudonyms) if is_known else pseudonyms.of("name", words[2])
        yield from (option, pseudonyms.term(words[1]), value)
    elif equals or len(words) > 1:
        known = _option_value(name, attached if equals else words[1], pseudonyms)
        if known is not None:
            yield from [f"{option}={known}"] if equals else [option, known]
        elif name and equals:
            yield f"[{pseudonyms.of('arguments', words[0])}]"


def _option_value(name: str, value: str, pseudonyms: Pseudonyms) -> str | None:
    if _WITH_VALUE.fullmatch(name):
        return public_value(value, pseudonyms)
    if _WITH_HOSTS.fullmatch(name):
        return pseudonyms.hosts(re.sub(r":\d+(?=,|$)", "", value))
    if _WITH_PATH.fullmatch(name):
        return pseudonyms.data_path(value)
    if name == "x" or _WITH_SETTING.fullmatch(name):
        variable, equals, setting = value.partition("=")
        if not _is_setting(variable):
            return pseudonyms.of("name", value)
        return pseudonyms.term(variable) + equals + public_value(setting, pseudonyms)
    return None


def _is_setting(variable: str) -> bool:
    """Whether a capture would hold this variable. The value of any other may be a secret."""
    return bool(allowed_environment({variable: ""}))
