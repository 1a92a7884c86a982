"""No private word reaches the public copy, wherever it is planted. All names here are invented."""

import re
from typing import get_args

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Struct
from msgspec.structs import fields

from hangscope import diagnose, load_bundle
from hangscope.attachment import analyze_files
from hangscope.logs.messages import find_messages, known_messages
from hangscope.model.capture import Capture, Record
from hangscope.model.privacy import Privacy
from hangscope.reports.markdown import markdown_report
from hangscope.sharing.fields import declared_classes, rewritten
from hangscope.sharing.publish import publish
from hangscope.sharing.redaction import Private, redact
from support.samples import members_of
from support.simulation import simulated_job
from support.tools import TESTS

PUBLIC = (Privacy.PUBLIC, Privacy.SYMBOL)
words = st.from_regex(r"[qxz][a-z]{5,8}[qxz][0-9]{0,2}", fullmatch=True)
FORMS = ("{}", "{} x", "/dev/{}", "/usr/lib/{}.so", "--{}=1", "1.{}", "{}:80", "UCX_{}", "a[{}]")


def parts_of(annotation):
    """The bare strings and the records in a type."""
    if annotation is str or (isinstance(annotation, type) and issubclass(annotation, Struct)):
        yield annotation
    elif not any(isinstance(argument, Privacy) for argument in get_args(annotation)):
        for argument in get_args(annotation):
            yield from parts_of(argument)


def model_fields(record=Capture):
    for field in fields(record):
        yield record, field
        for part in set(parts_of(field.type)) - {str, record}:
            yield from model_fields(part)


def test_every_string_field_declares_its_class():
    bare = {f"{r.__name__}.{f.name}" for r, f in model_fields() if str in parts_of(f.type)}
    assert not bare, "give each a type from hangscope/model/privacy.py in place of str"


def test_an_undeclared_string_is_dropped():
    class Future(Record):
        notes: list[str]

    assert rewritten(Future(["a"]), lambda kind, text: kind.name).notes == ["DROPPED"]


def filled(kind, text):
    """A value of a type with every field and list filled in, and `text` for every string."""
    info = msgspec.inspect
    match kind:
        case info.StructType():
            return kind.cls(**{field.name: filled(field.type, text) for field in kind.fields})
        case info.UnionType():
            return filled(next(t for t in kind.types if t != info.NoneType()), text)
        case info.DictType():
            return {text: filled(kind.value_type, text)}
        case info.TupleType():
            return tuple(filled(item, text) for item in kind.item_types)
        case info.VarTupleType():
            return (filled(kind.item_type, text),) * 2
        case info.CollectionType():
            return [filled(kind.item_type, text)]
        case info.LiteralType():
            return kind.values[0]
    return text if isinstance(kind, info.StrType) else 0


def planted(capture, text, word):
    def plant(kind, value):
        if kind in PUBLIC:
            return value
        if kind == Privacy.CODE_PATH:
            return f"/srv/{word}/{value.rpartition('/')[2]}"
        return (text, text) if isinstance(value, tuple) else text

    return rewritten(capture, plant)


@settings(max_examples=30)
@given(words, st.sampled_from(FORMS))
def test_a_word_in_every_field_of_the_model(word, form):
    capture = planted(filled(msgspec.inspect.type_info(Capture), "x"), form.format(word), word)
    text = msgspec.json.encode(capture).decode()
    declared = {(r, f.name) for r, f in model_fields() if set(declared_classes(f.type)) - {None}}
    assert text.count(word) > len(declared) / 2
    assert word not in msgspec.json.encode(redact(capture).capture).decode()


@pytest.mark.parametrize(
    "bundle", ["crash-handler-stuck-c", "error-then-finalize-py", "file-lock-c"]
)
def test_a_word_all_over_a_real_capture_is_not_in_the_report(bundle):
    def plant(kind, value):
        if kind in (*PUBLIC, Privacy.CODE_PATH, Privacy.NUMBERS):
            return value
        return (*value[:1], "zebedee") if isinstance(value, tuple) else f"{value} zebedee"

    capture = rewritten(load_bundle(TESTS / f"data/format-1-hangs/{bundle}.zip"), plant)
    assert "zebedee" in markdown_report(capture, diagnose(capture))
    public = redact(capture).capture
    assert "zebedee" not in markdown_report(public, diagnose(public), public=True)


def instance(message, word):
    """The message with the word in each slot that can hold one."""
    examples = {"number": "7", "numbers": "7", "reason": "Killed", "exception": "KeyError"}
    examples |= {"operation": "SEND", "function": "main", "source": f"/srv/{word}/fit.py"}
    slots = [
        examples.get(slot.type, slot.type.split("|")[0] if "|" in slot.type else word)
        for slot in message.slots
    ]
    return "".join(map("".join, zip(message.literals, [*slots, ""], strict=True)))


@settings(max_examples=5)
@given(words)
def test_a_word_in_every_slot_of_every_known_message(word):
    lines = [instance(message, word) for message in known_messages()]
    for message, line in zip(known_messages(), lines, strict=True):
        assert list(find_messages(line, [message], message.entry.follows)), line
    log = "".join(f"{line}\n{word} {line} {word}\n{line}: {word}\n" for line in lines)
    public = redact(simulated_job(log=log)).capture
    assert word not in msgspec.json.encode(public).decode()
    assert "failed to pass monitoredBarrier" in public.logs[0].head


@pytest.mark.parametrize("path", sorted(TESTS.glob("data/private/*.*")), ids=lambda p: p.name)
def test_private_words_in_pasted_text(tmp_path, path):
    result = publish(analyze_files([path]).capture, tmp_path, Private())
    everything = "".join([*members_of(result.bundle).values(), result.report.read_text()])
    assert not re.findall(r"(?i)canary\d\d", everything)


@pytest.mark.parametrize(
    ("command", "public"),
    [
        (
            "mpirun -n 4 --mca btl tcp,self -x UCX_TLS=rc -x PIN=4711 ./solver -n 1961 acme",
            "mpirun -n 4 --mca btl tcp,self -x UCX_TLS=rc -x name1 ./solver [arguments1]",
        ),
        ("srun --comment=acme -w node1 solver", "srun [arguments1] -w host1 solver"),
        ("srun -J acme solver", "srun [arguments1]"),
        ("mpiexec -genv PIN 4711 python3 -c acme", "mpiexec -genv PIN name1 python3 [arguments1]"),
        ("solver -n 1961", "solver [arguments1]"),
    ],
)
def test_only_a_launchers_known_options_stay(command, public):
    capture = simulated_job()
    capture.job.name, capture.nodes[0].processes[0].command = "", tuple(command.split())
    assert " ".join(redact(capture).capture.nodes[0].processes[0].command) == public


def test_settings_keep_what_a_maintainer_needs():
    kept = {"FI_PROVIDER": "verbs;ofi_rxm", "UCX_NET_DEVICES": "mlx5_0:1", "I_MPI_DEBUG": "16"}
    capture = simulated_job()
    capture.nodes[0].environments = [kept | {"LOADEDMODULES": "gcc/12:acme/2.1"}]
    (public,) = redact(capture).capture.nodes[0].environments
    assert public == kept | {"LOADEDMODULES": "gcc/12:name1/2.1"}


@pytest.mark.parametrize(
    "bundle", sorted(TESTS.glob("data/format-1-hangs/*.zip")), ids=lambda path: path.stem
)
def test_the_copy_of_a_real_capture_gives_the_same_diagnosis(bundle):
    capture = load_bundle(bundle)
    original, public = diagnose(capture), diagnose(redact(capture).capture)
    assert [(f.signature, f.culprits, f.confidence) for f in public.findings] == [
        (f.signature, f.culprits, f.confidence) for f in original.findings
    ]
