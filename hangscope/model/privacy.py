"""The types of the model's strings. Each says what `hangscope share` may publish of its field.

Give every new string field one of them in place of `str`. A test fails on a bare `str`.
"""

from enum import Enum, auto
from typing import Annotated


class Privacy(Enum):
    """How a string enters the public copy. The aliases below describe the members."""

    PUBLIC = auto()
    SYMBOL = auto()
    CODE_PATH = auto()
    NUMBERS = auto()
    NAME = auto()
    PATH = auto()
    HOST = auto()
    HOSTS = auto()
    USER = auto()
    ACCOUNT = auto()
    ADDRESS = auto()
    LAUNCH = auto()
    COMMAND = auto()
    SETTING = auto()
    SOURCE = auto()
    ERROR = auto()
    OUTPUT = auto()
    SENTENCE = auto()
    DROPPED = auto()


# Public.
Public = Annotated[str, Privacy.PUBLIC]  # chosen by the kernel, a library or hangscope
Symbol = Annotated[str, Privacy.SYMBOL]  # the name of a function
CodePath = Annotated[str, Privacy.CODE_PATH]  # a program or source file; its folders are replaced
Numbers = Annotated[str, Privacy.NUMBERS]  # an id, a time or a set of ranks

# Replaced by pseudonyms, so that equal values stay equal.
Name = Annotated[str, Privacy.NAME]  # that a user may have chosen; a runtime's own names stay
DataPath = Annotated[str, Privacy.PATH]
Host = Annotated[str, Privacy.HOST]
Hosts = Annotated[str, Privacy.HOSTS]  # folded, as in node[1-4]
User = Annotated[str, Privacy.USER]
Account = Annotated[str, Privacy.ACCOUNT]
Address = Annotated[str, Privacy.ADDRESS]  # with a port or a prefix length
LaunchName = Annotated[str, Privacy.LAUNCH]

# Dropped, except for the parts that are named here.
Argument = Annotated[str, Privacy.COMMAND]  # the program, and a launcher's known options
Setting = Annotated[str, Privacy.SETTING]  # the known names and values of variables
SourceText = Annotated[str, Privacy.SOURCE]  # nothing without --keep-source
ErrorText = Annotated[str, Privacy.ERROR]  # an exception's type, and known messages
Output = Annotated[str, Privacy.OUTPUT]  # known messages
Sentence = Annotated[str, Privacy.SENTENCE]  # hangscope's own wording, without what it quotes
Dropped = Annotated[str, Privacy.DROPPED]
