"""The signatures command."""

from typing import Annotated

from typer import Argument, Option

from hangscope.analysis.rules.signatures import load_signatures
from hangscope.cli import options
from hangscope.cli.output import print_grid
from hangscope.errors import HangscopeError
from hangscope.reports.catalogue import catalogue_page, explanation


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
    print_grid([[(label, "cyan"), (text, "")] for label, text in rows])
