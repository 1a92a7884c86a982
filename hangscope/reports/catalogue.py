"""Signatures, explained with no job at hand."""

from hangscope.analysis.rules.sentences import fill
from hangscope.analysis.rules.signatures import PLACEHOLDER, Signature

_GENERAL = {
    "culprits": "the culprit",
    "others": "the other ranks",
    "waiters": "the waiting ranks",
    "peers": "the peer",
    "call": "the call",
    "location": "that line",
    "other_location": "the other line",
    "library": "the MPI library",
    "line": "the log line",
    "resource": "the file",
    "child_state": "not moving",
    "children": "by name",
    "doing": "busy",
    "pids": "its process",
    "error": "the error",
    "interrupted": "the interrupted line",
}


def explanation(signature: Signature) -> list[tuple[str, str]]:
    """Return a signature's description as labelled rows.

    An empty label continues the row before."""
    verdicts = dict.fromkeys(rule.verdict or signature.verdict for rule in signature.when)
    causes = dict.fromkeys(rule.cause or signature.cause for rule in signature.when)
    advice = [
        line
        for rule in signature.when
        for line in (signature.advice if rule.advice is None else rule.advice)
    ]
    advice += [hint.advice for hint in signature.hint]
    sections = {
        "Seen as": [signature.summary or signature.title],
        "Verdict": ["a note beside the cause" if signature.note else " or ".join(verdicts)],
        "Cause": list(causes),
        "Try": list(dict.fromkeys(advice)),
        "To tell apart": [signature.experiment] if signature.experiment else [],
        "Sources": signature.sources,
    }
    return [
        ("" if at else label, _in_general(text))
        for label, texts in sections.items()
        for at, text in enumerate(texts)
    ]


def catalogue_page(signatures: list[Signature]) -> str:
    lines = [
        "# The known hangs",
        "",
        "`hangscope signatures --markdown` writes this page from the files in `signatures/`.",
        "Where several fit one fault, the first here is reported. A `hung` verdict becomes",
        "`stalled` where the wait could still end. To add your own, see",
        "[Writing a signature](writing-a-signature.md).",
    ]
    for signature in signatures:
        lines += ["", f"## `{signature.id}`", ""]
        for label, text in explanation(signature):
            escaped = text.replace("<", "\\<").replace("*", "\\*")
            lines.append(f"- **{label}:** {escaped}" if label else f"  {escaped}")
    return "\n".join(lines) + "\n"


def _in_general(template: str) -> str:
    names = (placeholder[1] for placeholder in PLACEHOLDER.finditer(template))
    return fill(template, {name: f"the {name.replace('_', ' ')}" for name in names} | _GENERAL)
