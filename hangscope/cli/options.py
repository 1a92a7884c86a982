"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from hangscope.sources.live.transports.registry import TransportChoice

Json = Annotated[bool, Option("--json", help="Print only JSON on stdout.")]
Stacks = Annotated[bool, Option("--stacks", help="Also show the merged stack tree.")]
Check = Annotated[bool, Option("--check", help="Exit with 1 if the job is hung or stalled.")]
Window = Annotated[
    str, Option(metavar="DURATION", help="How long to watch for progress; 0 takes one sample.")
]
Deadline = Annotated[
    str, Option(metavar="DURATION", help="Report what there is after this long, plus the window.")
]
Output = Annotated[
    Path | None,
    Option("--output", "-o", metavar="FILE", help="Where to write. A taken name gets a number."),
]
Signatures = Annotated[
    list[Path] | None, Option("--signatures", metavar="DIR", help="Also load the signatures here.")
]
NoSource = Annotated[
    bool, Option("--no-source", help="Leave out source text and the values of variables.")
]
Transport = Annotated[TransportChoice, Option(help="How to reach the nodes.")]
_KUBERNETES = "Kubernetes"
Selector = Annotated[
    str | None,
    Option(
        "--selector",
        "-l",
        metavar="LABELS",
        help="Only the pods with these labels.",
        rich_help_panel=_KUBERNETES,
    ),
]
Namespace = Annotated[
    str | None,
    Option(
        "--namespace",
        "-n",
        metavar="NAME",
        help="By default, that of the context.",
        rich_help_panel=_KUBERNETES,
    ),
]
Context = Annotated[
    str | None,
    Option(metavar="NAME", help="By default, kubectl's current one.", rich_help_panel=_KUBERNETES),
]
