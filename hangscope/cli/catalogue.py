"""The signatures command."""

from typing import Annotated

from rich.console import Console
from rich.table import Table
from rich.text import Text
from typer import Argument, Option

from hangscope.analysis.signatures import load_signatures
from hangscope.cli import options
from hangscope.errors import HangscopeError
from hangscope.reports.catalogue import catalogue_page, explanation
from hangscope.reports.text import one_line


def signatures(
    signature_id: Annotated[str | None, Argument(metavar="[ID]", help="Explain this one.")] = None,
    folders: options.Signatures = None,
    markdown: Annotated[
        bool, Option("--markdown", help="Print the whole catalogue as a page.")
    ] = False,
) -> None:
    """List the known hangs, or explain one."""
    known = {signature.id: signature for signature in load_signatures(folders or ())}
    if markdown:
        print(catalogue_page(list(known.values())), end="")
        return
    if signature_id is None:
        rows = [
            (signature.id, signature.summary or signature.title) for signature in known.values()
        ]
    elif signature_id in known:
        rows = [("Signature", signature_id), *explanation(known[signature_id])]
    else:
        raise HangscopeError(
            f"There is no signature {signature_id!r}.", "`hangscope signatures` lists them."
        )
    table = Table.grid(padding=(0, 2, 0, 0))
    table.add_column(style="cyan", no_wrap=True)
    table.add_column(overflow="fold")
    for label, text in rows:
        table.add_row(label, Text(one_line(text, 2000)))
    Console(highlight=False).print(table)
