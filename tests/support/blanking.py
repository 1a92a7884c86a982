"""Taking one field away from a capture, as if it had not been read."""

from msgspec import Struct, structs

from hangscope.analysis.diagnose import diagnose_capture
from hangscope.analysis.rules.signatures import BUILT_IN, load_folders
from hangscope.model.ranksets import unfold

SIGNATURES = load_folders([BUILT_IN])
CLAIMS = {"hung": 2, "failed": 2, "stalled": 1, "progressing": 0, "unknown": 0}
CONFIDENCES = ("low", "medium", "high")
# What says which process a record is about is no reading of that process.
IDENTITY = {"rank", "world", "step", "scheduler"}


def readable_fields(value, path=()):
    """The path of each field that holds something, and is None where it could not be read."""
    if isinstance(value, Struct):
        for field in structs.fields(value):
            inner = getattr(value, field.name)
            if inner is not None and field.default is None and field.name not in IDENTITY:
                yield (*path, field.name)
            yield from readable_fields(inner, (*path, field.name))
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from readable_fields(item, (*path, index))


def fields_of_calls(capture):
    """Those of the ranks, their threads and their calls, without the far more numerous rest."""
    paths = (
        path for path in readable_fields(capture) if {"processes", "communicators"} & set(path)
    )
    return [path for path in paths if "files" not in path]


def without(value, path):
    if not path:
        return None
    step, *rest = path
    if isinstance(value, Struct):
        return structs.replace(value, **{step: without(getattr(value, step), rest)})
    return type(value)([*value[:step], without(value[step], rest), *value[step + 1 :]])


def overclaims(capture, paths=None):
    """How blanking each field makes the diagnosis claim more than it did. It never should."""
    whole = diagnose_capture(capture, SIGNATURES)
    for path in readable_fields(capture) if paths is None else paths:
        blanked = diagnose_capture(without(capture, path), SIGNATURES)
        if CLAIMS[blanked.verdict] > CLAIMS[whole.verdict]:
            yield path, f"verdict {blanked.verdict}"
        if _confidence(blanked) > _confidence(whole):
            yield path, f"confidence of {_causes(blanked)[0].signature}"
        if innocent := _culprits(blanked) - _culprits(whole):
            yield path, f"{_causes(blanked)[0].signature} blames {sorted(innocent)}"


def _causes(diagnosis):
    return [finding for finding in diagnosis.findings if not finding.note]


def _confidence(diagnosis):
    return max((CONFIDENCES.index(cause.confidence) for cause in _causes(diagnosis)), default=0)


def _culprits(diagnosis):
    return frozenset().union(*(unfold(cause.culprits) for cause in _causes(diagnosis)))
