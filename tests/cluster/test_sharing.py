"""A hung lab job, shared by its owner, and opened by a stranger outside the lab."""

import re
import shutil

from support.lab import launch
from support.mpis import OPENMPI4
from support.samples import members_of
from support.tools import diagnosis_of, hangscope, outcome

SECRETS = ("hunter2-in-env", "tr0ub4dor-in-url", "sw0rdfish-in-argument", "only-in-the-log-77")


def test_shared_bundle_holds_nothing_of_the_lab(lab, tmp_path):
    script = f"""
    echo "$USER on $(hostname) ($(hostname -i)) of $SLURM_NODELIST, from $SLURM_SUBMIT_HOST:$PWD"
    echo "DB_PASSWORD={SECRETS[3]}"; echo "connecting with {SECRETS[2]}"
    {launch(OPENMPI4, "extra_gather.c", "--api-token", SECRETS[2])}"""
    environment = OPENMPI4.environment | {
        "UCX_API_TOKEN": SECRETS[0],
        "UCX_SITE_PROXY": f"https://hpcuser:{SECRETS[1]}@login:3128/",
        "OMPI_MCA_btl_tcp_if_include": "10.77.0.0/24",
    }
    with lab.job(script, "--nodes=3", "--ntasks=3", environment=environment, ready=3) as job:
        done = lab.hangscope("attach", job, "--json", "--window", "1", "-o", "private.zip")
    original = diagnosis_of(done)
    private = "".join(members_of(lab.home / "private.zip").values())
    assert all(text in private for text in ("node2", "hpcuser", "10.77.0.3", *SECRETS[1:]))

    done = lab.hangscope("share", "private.zip", "-o", "public.zip", "--keep-logs")
    assert done.returncode == 0, done.stderr
    bundle = shutil.copy(lab.home / "public.zip", tmp_path)
    members = members_of(bundle) | {"report": (lab.home / "public.md").read_text()}
    forbidden = "|".join((r"node\[?\d|login|hpcuser|10\.77\.0\.", *SECRETS))
    for name, text in members.items():
        assert not re.findall(f".{{0,40}}(?:{forbidden})", name + text), name
    for answer in ("Open MPI 4.1.4", "mpiexec.openmpi -n 3", "btl_tcp_if_include=", "```mermaid"):
        assert answer in members["report"]

    public = diagnosis_of(hangscope("analyze", bundle, "--json", env={"HOME": str(tmp_path)}))
    assert outcome(public) == outcome(original) == ("hung", "root-stuck-in-gather", "0")
    assert (public["groups"], public["edges"]) == (original["groups"], original["edges"])
    assert [rank["call"] for rank in public["ranks"]] == [r["call"] for r in original["ranks"]]
    evidence = [
        re.sub(r"node(\d)", r"host\1", line) for line in original["findings"][0]["evidence"]
    ]
    assert public["findings"][0]["evidence"] == evidence
