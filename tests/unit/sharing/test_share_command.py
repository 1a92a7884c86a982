import json
import re
import stat
import zipfile

import pytest

from hangscope import HangscopeError
from hangscope.sharing import publish
from hangscope.sharing.redaction import Private, Redaction
from support.samples import bundle_of, members_of
from support.simulation import simulated_job
from support.tools import assert_refused, hangscope


def test_share_covers_every_member_and_name(tmp_path):
    capture = simulated_job(log="alice on node1 uses password=hunter2")
    capture.job.id = "node[1-2]"
    bundle = bundle_of(capture, tmp_path, "hangscope-node1.zip")
    with zipfile.ZipFile(bundle, "a") as archive:
        archive.writestr("notes-of-alice.txt", "node1")
        archive.comment = b"alice"
    original = bundle.read_bytes()

    done = hangscope("share", bundle, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    (public,) = tmp_path.glob("*public*.zip")
    report = public.with_suffix(".md")
    members = members_of(public)
    everything = "\n".join([public.name, report.read_text(), *members, *members.values()])
    assert not re.search(r"alice|node[\[_]?\d|hunter2|10\.77\.0", everything)
    assert b"alice" not in public.read_bytes()
    assert json.loads(members["manifest.json"])["public"]
    assert members.keys() == members_of(bundle).keys() - {"notes-of-alice.txt"}
    assert {stat.S_IMODE(path.stat().st_mode) for path in (public, report)} == {0o600}
    assert bundle.read_bytes() == original
    assert "node1 -> host1" in done.stdout and "alice -> user1" in done.stdout
    assert "1 lines with no known" in done.stdout and "hunter2" not in done.stdout


def test_the_pair_of_files_replaces_nothing(tmp_path):
    bundle = bundle_of(simulated_job(), tmp_path)
    (tmp_path / "job-1.md").write_text("mine")
    done = hangscope("share", bundle, "-o", bundle, "--list", "--redact", "solver")
    assert done.returncode == 0, done.stderr
    assert {p.name for p in tmp_path.iterdir()} == {"job.zip", "job-1.md", "job-2.zip", "job-2.md"}
    assert (tmp_path / "job-1.md").read_text() == "mine"
    assert "solver" not in "".join(members_of(tmp_path / "job-2.zip").values())
    assert "plasma_shot9 -> path" in done.stdout


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        (("--redact", "MPI_Gather"), "would not give the same diagnosis"),
        (("--redact", ""), "two characters"),
        (("-o", "absent/public.zip"), "Cannot write"),
    ],
)
def test_a_refusal_writes_nothing(tmp_path, options, phrase):
    bundle = bundle_of(simulated_job(), tmp_path)
    assert_refused(hangscope("share", bundle, *options, cwd=tmp_path), phrase)
    assert list(tmp_path.iterdir()) == [bundle]


def test_a_name_that_redaction_missed_stops_it(tmp_path, monkeypatch):
    def miss_one(capture, private):
        public = real(capture, private)
        public.capture.job.name = "run of alice"
        return Redaction(public.capture, public.changed, 0)

    real = publish.redact
    monkeypatch.setattr(publish, "redact", miss_one)
    with pytest.raises(HangscopeError, match="'alice' would still be"):
        publish.publish(simulated_job(), tmp_path, Private())
    assert not list(tmp_path.iterdir())
