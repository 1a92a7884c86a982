"""On simulated captures. tests/cluster/test_sharing.py does the same with a real job."""

import ipaddress
import re
import string

import msgspec
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from hangscope import diagnose
from hangscope.model.capture import Gap
from hangscope.sharing.addresses import Addresses
from hangscope.sharing.checks import check_nothing_is_left
from hangscope.sharing.redaction import Private, redact
from hangscope.sharing.vocabulary import ordinary_words
from support.samples import findings_of, with_text_everywhere
from support.simulation import simulated_job

CASES = {
    "gather": "root-stuck-in-gather",
    "ring": "recv-cycle",
    "firewall": "connect-blocked",
    "dead-mount": "uninterruptible-wait",
    "sysfs": "impi-sysfs-ftell",
}


KEEP_LOGS = Private(output=False)


def public_log(log, private=KEEP_LOGS, **job):
    return redact(simulated_job(log=log, **job), private).capture.logs[0].head


def text_of(capture):
    return msgspec.json.encode(capture).decode()


@pytest.mark.parametrize("case", CASES)
def test_findings_stay_and_names_go(case):
    capture = simulated_job(case)
    before = text_of(capture)
    public = redact(capture).capture
    assert CASES[case] in [finding.signature for finding in diagnose(capture).findings]
    assert findings_of(diagnose(public)) == findings_of(diagnose(capture))
    left = text_of(public).replace("/sys/devices/system/node/node1/", "")
    assert not re.search(r"node\d|alice|chem0042|10\.77\.|2001:db8|fusion|plasma|filer7", left)
    assert text_of(capture) == before, "the original is untouched"


def test_evidence_keeps_its_sense():
    blocked = diagnose(redact(simulated_job("firewall")).capture)
    assert "Connections to host1 get no answer" in [f.title for f in blocked.findings]
    dead = diagnose(redact(simulated_job("dead-mount")).capture)
    assert re.search(r"on the nfs mount /lustre/path\d", "\n".join(dead.findings[0].evidence))
    assert dead.ranks[1].location.file == "solver.c"
    assert (dead.job.hosts, dead.job.library) == ("host[1-2]", "Open MPI 4.1.4")


@pytest.mark.parametrize(
    ("line", "gone"),
    [
        ("srun: error: node2: task 3: Killed", "node2"),
        ("srun: error: NODE1 and node17 are down", "node"),
        ("nodes: node[1-2,7]", "node["),
        ('-mca orte_node_regex "node[1:1-3]@0(3)"', "node["),
        ("\x1b[1mnode1\x1b[0m no\x1b[0mde2 ali\u200bce", "node|ali"),
        (r"'first\nnode1' /tmp/ompi.node1.4242/x node1ib0 node2-ib", "node"),
        ("[mpiexec@zeus] error, from zeus", "zeus"),
        ("[gpu-a07:31337] *** Process received signal", "a07"),
        ("Local host:   atlas", "atlas"),
        ("trn12:4411:4411 [0] NCCL INFO Bootstrap", "trn12"),
        ("reached node1.hpc.uni-x.de and db.acme.com.", "uni-x|acme"),
        ("node1.chn.perlmutter is up", "perlmutter"),
        ("mail bob.jones@physics.example.edu", "bob|jones|physics"),
        ("ssh carol@gate4 failed; carol has no key", "carol|gate4"),
        ("cannot open /home/dave/thesis/ch3.tex; ask dave", "dave|thesis|ch3"),
        ("Alice's run in alice_runs, %2Fhome%2Falice", "lice"),
        ("read ../embargo/x.c, ~/drafts and cohort7/table.csv", "embargo|drafts|cohort|table"),
        ("opened plasma_shot9.h5 in fusion-run", "plasma|fusion"),
        ("/usr/lib/../../srv/embargo/x.so", "embargo"),
        ("charged to chem0042, or --account=bio77", "chem|bio77"),
        ("GET https://wiki.acme.org/team/plans?id=7", "acme|plans|id=7"),
        ("tcp://10.77.0.1,192.168.4.4:5000 10.77.0.0/16 10.77.0.9@o2ib", r"10\.77\.0|192\.168"),
        (
            "peer=10.77.0.1. Then [2001:db8::1]:80, fe80::a00:27ff:fe4e:66a1%ib0",
            r"10\.77\.0|2001:db8|a00:27ff",
        ),
        ("::ffff:10.77.0.2 and 2001:db8:0:0:0:0:0:1:5000", r"10\.77\.0|2001:db8"),
        ("ether 08:00:27:4e:66:a1 guid 0002:c903:00a1:b2c4 enx0800274e66a1", "4e|c903"),
    ],
)
def test_names_in_logs(line, gone):
    assert not re.search(gone.replace("[", r"\["), public_log(line), re.IGNORECASE)


def test_a_name_has_one_pseudonym_everywhere():
    capture = simulated_job(hosts=("cn9", "cn10", "cn11"), log="cn10 of cn[9-11], /home/alice/x.c")
    capture.gaps = [Gap("cn[10-11]", "no answer from cn10 for alice", "Try again.")]
    public = redact(capture, KEEP_LOGS).capture
    assert [node.host for node in public.nodes] == public.job.hosts == ["host1", "host2", "host3"]
    assert public.logs[0].head == "host2 of host[1-3], /home/user1/x.c"
    assert public.gaps == [Gap("host[2-3]", "no answer from [...]", "Try again.")]


def test_pseudonyms_differ_from_the_real_names():
    public = redact(simulated_job(hosts=("host2", "host1"), user="user1")).capture
    assert not re.search("host[12]|user1", text_of(public))


@pytest.mark.parametrize(
    "line",
    [
        "MPI_Gather: the root rank ran the test, then failed to login",
        "reading /sys/devices/system/node/node1/cpulist",
        "Intel(R) MPI Library, Version 2021.3.1; libfabric version: 1.13.0.1",
        'Load tuning file: "/opt/intel/oneapi/mpi/2021.3.1/etc/tuning_generic_shm-ofi.dat"',
        '  File "/usr/lib/python3.11/site-packages/torch/distributed/rendezvous.py", line 3',
        "c10d::ProcessGroupNCCL::WorkNCCL::wait() c10::~Error std::bad_alloc at 12:30:45",
        "_ZN4c10d16ProcessGroupGloo9allreduceERSt6vectorIN2at6TensorE+0x1f [0x00007f3a9c2b41d0]",
        "12 MB/s on 12/25/2026, read/write/exec, openmpi/4.1.4, 127.0.0.1:80 ::1 0.0.0.0",
        "tokens=4096 max_tokens: 100000 tokenizer=gpt2 first_pass=1 PWD=/tmp key=bc-0",
        "hostname: command not found; write@plt memcpy@GLIBC_2.14 x[3] self.net scipy.io",
        "See https://pytorch.org/docs/stable/elastic/errors.html",
    ],
)
def test_what_is_not_private_survives(line):
    assert public_log(line, hosts=("login", "test", "node1"), user="root") == line


def test_ordinary_words_go_where_they_are_names():
    log = "root@login: ran on test, host=login, user root in /root/x.c and /home/root; test:50"
    assert public_log(log, hosts=("login", "test"), user="root") == (
        "user1@host1: ran on host2, host=host1, user user1 in /user1/x.c and /home/user1; host2:50"
    )


SECRET_FORMS = [
    "export DB_PASSWORD={}",
    "PGPASSWORD='{} and more'",
    '{{"apiKey": "{}", "n": 1}}',
    "password: {}",
    "key={}",
    "secretkey={}",
    "tokenValue: {}",
    "the token is {}",
    "curl -H 'Authorization: Bearer {}'",
    "curl -u me:{} x",
    "postgres://svc:{}@db/x",
    "https://example.org/a?sig={}&b=1",
    "train.py --wandb-api-key {} --lr 1",
    "train.py --secret={}",
    "mpiexec -genv MY_TOKEN {} a.out",
    "AWS_SECRET_ACCESS_KEY = {}",
    "-----BEGIN OPENSSH PRIVATE KEY-----\n{}\n-----END OPENSSH PRIVATE KEY-----",
]
secrets = st.from_regex(r"[a-z][A-Za-z0-9!#%*_+/=-]{5,30}[0-9]", fullmatch=True)


@given(secrets, st.sampled_from(SECRET_FORMS), st.sampled_from(["log", "command", "setting"]))
@example("hunter2", SECRET_FORMS[0], "log")
def test_labelled_secrets_go(secret, form, place):
    capture, text = simulated_job(ranks=2), form.format(secret)
    assume(secret.lower() not in text_of(capture).lower())
    if place == "log":
        capture.logs[0].head = f"starting\n{text}\ndone"
    elif place == "command":
        capture.nodes[0].processes[0].command = ("bash", "-c", text)
    else:
        capture.nodes[0].environments[0]["UCX_ANY"] = text
    assert secret not in text_of(redact(capture, KEEP_LOGS).capture)


@pytest.mark.parametrize(
    "words",
    [
        ("--password", "open sesame"),
        ("--api-key=open-sesame",),
        ("-x", "HF_TOKEN=open-sesame"),
        ("-genv", "LICENSE_KEY", "open sesame"),
        ("-mca", "orte_precondition_transports", "open sesame"),
        ("sshpass", "-p", "open sesame"),
    ],
)
def test_secret_arguments_go_also_from_the_log(words):
    capture = simulated_job(log=f"I was given {words[-1].rpartition('=')[2]}.")
    capture.nodes[0].processes[0].command = ("solver", *words, "--steps", "9")
    public = redact(capture, KEEP_LOGS).capture
    assert "sesame" not in text_of(public)
    assert public.nodes[0].processes[0].command == ("solver", "[arguments1]")


@pytest.mark.parametrize(
    "secret",
    [
        "ghp_" + "a" * 36,
        "AKIA" + "Z" * 16,
        "hf_" + "abcd" * 8,
        "eyJ" + "a" * 12 + "." + "b" * 12 + "." + "c" * 12,
        "0123456789abcdef" * 2 + "01234567",
        "q7Xp2LmZ9vRt4KbW8nYc3HdF",
    ],
)
def test_bare_secrets_go_by_their_look(secret):
    assert public_log(f"using {secret} now") == "using REDACTED now"


def test_what_the_sharer_knows():
    private = Private(["Project X"], ["eagle.lab.org"], ["bsmith"], {"MY_TOKEN": "swordfish"})
    private.output = False
    log = public_log("bsmith of project x sent swordfish via eagle", private)
    assert re.fullmatch(r"user2 of word1 sent REDACTED via host\d", log)


def test_paths_with_spaces():
    capture = simulated_job(log="cannot write /data/Grant Bid 7/out")
    capture.nodes[0].processes[0].files[4].target = "/data/Grant Bid 7/out (deleted)"
    public = redact(capture, KEEP_LOGS).capture
    target = public.nodes[0].processes[0].files[4].target
    assert re.fullmatch(r"/data/path\d+/path\d+ \(deleted\)", target)
    assert public.logs[0].head == f"cannot write {target.removesuffix(' (deleted)')}"


def test_a_word_to_redact_goes_from_public_fields_too():
    capture = with_text_everywhere(simulated_job("firewall"), " Bluebird")
    assert "bluebird" not in text_of(redact(capture, Private(["bluebird"])).capture).lower()


invented = st.from_regex(r"[qxz][a-z]{4,8}[qxz](-[a-z])?[0-9]{0,3}", fullmatch=True)
names = invented | st.sampled_from(sorted(ordinary_words())) | st.sampled_from(["node1", "n1", "c"])


@settings(max_examples=80)
@given(st.sampled_from(list(CASES)), st.lists(names, min_size=3, max_size=3, unique=True))
def test_any_names_give_the_same_findings(case, chosen):
    user, *hosts = chosen
    log = "Watchdog caught collective operation timeout\n" * (case == "firewall")
    log += f"{user}@{hosts[0]}: ready\nsrun: error: {hosts[1]}: task 1: Out Of Memory\n"
    capture = simulated_job(case, hosts=hosts, user=user, log=log)
    redaction = redact(capture)
    check_nothing_is_left(capture, redaction)
    assert findings_of(diagnose(redaction.capture)) == findings_of(diagnose(capture))
    for name in chosen:
        assert f"{name}@" not in redaction.capture.logs[0].head
        if len(name) > 5 and name not in ordinary_words():
            assert name not in text_of(redaction.capture)


@given(
    invented, st.text(string.printable + "\x1b\u0130é", max_size=30), st.sampled_from(" /@:=[(\n")
)
def test_a_name_goes_from_any_surroundings(name, around, separator):
    assume("/sys/" not in around)
    log = f"{around} {separator}{name}{separator}{around}"
    assert name not in public_log(log, hosts=(name,), ranks=1)


@given(
    st.data(), st.sampled_from([(ipaddress.IPv4Address, 32, 8), (ipaddress.IPv6Address, 128, 16)])
)
def test_subnets_are_kept(data, family):
    address, width, shortest = family
    first = data.draw(st.integers(1 << width - 4, (7 << width - 3) - 1))
    second = first ^ data.draw(
        st.integers(1, (1 << data.draw(st.integers(1, width - shortest))) - 1)
    )
    assume(not any(address(n).is_loopback or address(n).is_link_local for n in (first, second)))
    addresses = Addresses()
    one, other = (int(address(addresses.ip(str(address(n))))) for n in (first, second))
    assert (one ^ other).bit_length() == (first ^ second).bit_length()
    assert one != first and not address(one).is_loopback


def test_special_addresses_keep_their_meaning():
    addresses = Addresses()
    for kept in ("127.0.0.1", "127.0.1.1", "::1", "0.0.0.0", "::", "255.255.255.0"):
        assert addresses.ip(kept) == kept
    for local in ("169.254.3.4", "fe80::1234"):
        assert ipaddress.ip_address(addresses.ip(local)).is_link_local
        assert addresses.ip(local) != local
    assert addresses.ip("::ffff:10.0.0.1") == f"::ffff:{addresses.ip('10.0.0.1')}"
