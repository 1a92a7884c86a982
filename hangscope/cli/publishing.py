"""The commands that turn a bundle into something to send: report and share."""

import os
import socket
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from hangscope.analysis.rules.signatures import load_signatures
from hangscope.attachment import diagnose
from hangscope.bundle.files import write_new
from hangscope.cli import options
from hangscope.errors import HangscopeError
from hangscope.reports.text import one_line

MAX_EXAMPLES = 3
GITHUB_ATTACHMENT_BYTES = 25_000_000
_KEPT_SOURCE = "\nAlso kept, as you asked: lines of source, and the values of variables."
_READ_FIRST = "Read the report and logs.txt before you post; --redact WORD removes more."
_HEADINGS = {
    "host": "Hosts",
    "domain": "Domains",
    "user": "Users",
    "account": "Accounts",
    "address": "Addresses",
    "path": "Path parts",
    "name": "Names",
    "word": "Your words",
}

Bundle = Annotated[Path, Argument(help="A bundle from attach, run or watch.")]


class Format(StrEnum):
    HTML = "html"
    MARKDOWN = "markdown"
    DOT = "dot"


def report(
    bundle: Bundle,
    kind: Annotated[
        Format, Option("--format", help="Without -o, markdown and dot go to stdout.")
    ] = Format.HTML,
    output: options.Output = None,
    signatures: options.Signatures = None,
) -> None:
    """Render a bundle as a web page, as Markdown or as a Graphviz graph. Nothing is redacted."""
    from hangscope.bundle.read import read_bundle
    from hangscope.reports.dot import dot_graph
    from hangscope.reports.html import html_report
    from hangscope.reports.markdown import markdown_report

    known = load_signatures(signatures or ())
    capture = read_bundle(bundle)
    diagnosis = diagnose(capture, known)
    if kind == Format.HTML:
        text, suffix = html_report(capture, diagnosis), ".html"
    elif kind == Format.MARKDOWN:
        text, suffix = markdown_report(capture, diagnosis), ".md"
    else:
        text, suffix = dot_graph(diagnosis), ".dot"
    if output is None and kind != Format.HTML:
        sys.stdout.buffer.write(text.encode())
        return
    if output is None or output.is_dir():
        output = (output or Path()) / bundle.with_suffix(suffix).name
    print(one_line(str(write_new(output, lambda file: file.write(text.encode()))), 4096))


def share(
    bundle: Bundle,
    output: options.Output = None,
    words: Annotated[
        list[str] | None,
        Option("--redact", metavar="WORD", help="Also replace this, wherever it stands."),
    ] = None,
    everything: Annotated[
        bool, Option("--list", help="List every pseudonym, not only the first few.")
    ] = False,
    keep_source: Annotated[
        bool, Option("--keep-source", help="Keep source text and the values of variables.")
    ] = False,
    keep_logs: Annotated[
        bool, Option("--keep-logs", help="Keep the log lines that the program itself wrote.")
    ] = False,
) -> None:
    """Write a copy that is safe to post, and the text of the bug report. Nothing is uploaded."""
    from hangscope.bundle.read import read_bundle
    from hangscope.sharing.publish import publish
    from hangscope.sharing.redaction import Private

    if any(len(word.strip()) < 2 for word in words or ()):
        raise HangscopeError("--redact got less than two characters.", "Give a whole word.")
    # A job's output often names the login node, and prints what its owner's shell holds.
    private = Private(words or (), [socket.gethostname()], [os.getenv("USER", "")], os.environ)
    private.source, private.output = not keep_source, not keep_logs
    published = publish(read_bundle(bundle), output, private)

    size = published.bundle.stat().st_size
    _row("Public copy", f"{published.bundle} ({max(1, round(size / 1000))} kB)")
    _row("Bug report", str(published.report))
    print("\nChanged (keep this list to yourself):")
    for kind, heading in _HEADINGS.items():
        if changed := published.redaction.changed.get(kind):
            pairs = [f"{one_line(old, 60)} -> {new}" for old, new in changed.items()]
            if everything:
                _row(heading, str(len(pairs)))
                print("".join(f"{'':15}{pair}\n" for pair in pairs), end="")
            else:
                more = ", ..." * (len(pairs) > MAX_EXAMPLES)
                _row(heading, f"{len(pairs)}: {', '.join(pairs[:MAX_EXAMPLES])}{more}")
    _row("Commands", "only the programs and their launchers' known options were kept")
    if keep_logs or keep_source:
        _row("Secrets", f"{published.redaction.secrets} removed from the text that you kept")
    if published.has_lost_source:
        _row("Source", "its text and the values of variables were removed; see --keep-source")
    if count := published.redaction.lines_left_out:
        _row("Logs", f"{count} lines with no known message were left out; see --keep-logs")
    logs = "the logs' prose" if keep_logs else "the runtimes' known messages"
    same = (
        "the same diagnosis" if published.is_same_diagnosis else "a vaguer diagnosis without them"
    )
    print(
        f"\nThe copy gives {same}. Nothing was uploaded."
        f"\nKept: the names of programs, functions and source files, and {logs}."
        f"{_KEPT_SOURCE if keep_source else ''}"
        f"\n{_READ_FIRST if keep_logs or keep_source else '--redact WORD removes more.'}"
    )
    if size > GITHUB_ATTACHMENT_BYTES:
        print("The copy is over GitHub's 25 MB for an attachment: link to it instead.")


def _row(heading: str, text: str) -> None:
    print(f"{heading:13}{one_line(text, 4096)}")
