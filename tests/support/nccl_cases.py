"""The hangs of programs/pretend_gpu/jobs.py, with their right answers."""

from typing import NamedTuple

from support.pretend_gpu import JOBS
from support.tools import TESTS, marked_line

RECORDED = TESTS / "data/nccl-hangs"  # by scripts/record-nccl-captures


class Case(NamedTuple):
    program: str
    verdict: str
    signature: str
    culprits: str
    evidence: str  # a part of it. `{line}` is the place of the line that has the program's mark
    environment: dict[str, str] = {}
    ranks: int = 3
    under_torchrun: bool = False

    def job(self, gpu, *arguments):
        options = {"ranks": self.ranks, "environment": self.environment}
        start = gpu.torchrun if self.under_torchrun else gpu.job
        return start(JOBS, self.program, *arguments, **options)

    def check(self, diagnosis):
        """Assert that a diagnosis, as JSON has it, is right."""
        causes = [finding for finding in diagnosis["findings"] if not finding["note"]]
        found = [(finding["signature"], finding["culprits"]) for finding in causes]
        assert (diagnosis["verdict"], found) == (self.verdict, [(self.signature, self.culprits)])
        expected = self.evidence
        if "{line}" in expected:
            expected = expected.format(line=f"jobs.py:{marked_line(JOBS, self.program)}")
        assert expected in "\n".join(causes[0]["evidence"])


NO_RECORDER = {"TORCH_FR_BUFFER_SIZE": "0"}
BLOCKING = {"TORCH_NCCL_BLOCKING_WAIT": "1"}
NCCL2 = {"BACKEND": "nccl2"}
TIMING = {"TORCH_NCCL_ENABLE_TIMING": "1"}
OVERWRITTEN = {"HEALTHY_STEPS": "100", "TORCH_FR_BUFFER_SIZE": "200"}
BOTH = {"BACKEND": "cpu:gloo,cuda:nccl"}
LATE = "stalled", "straggler"
MISMATCH = "hung", "collective-mismatch"
UNANSWERED = "stalled", "message-never-sent"

CASES = {
    "absent": Case("absent", *LATE, "1", "dist.all_reduce at {line}, collective 5"),
    "absent-no-recorder": Case("absent", *LATE, "1", "collective 5", NO_RECORDER),
    "absent-nccl2": Case("absent", *LATE, "1", "collective 5", NCCL2),
    "absent-blocking": Case("absent", *LATE, "1", "at {line}, collective 5", BLOCKING),
    "mismatch": Case("mismatch", *MISMATCH, "1", "dist.all_reduce at {line}"),
    "mismatch-blocking": Case("mismatch", "stalled", MISMATCH[1], "1", "{line}", BLOCKING),
    "mismatch-no-recorder": Case("mismatch", "stalled", MISMATCH[1], "1", "issued 8", NO_RECORDER),
    "mismatch-nccl2": Case("mismatch", "stalled", MISMATCH[1], "1", "issued 8", NCCL2),
    "splits": Case("splits", "stalled", "count-mismatch", "1", "{line}"),
    "shutdown": Case("shutdown", "stalled", "straggler", "", "{line}", under_torchrun=True),
    "backward": Case("backward", *LATE, "1", "dist.all_reduce"),
    "ring": Case("ring", "stalled", "recv-cycle", "0", "{line}"),
    "ring-blocking": Case("ring", "stalled", "recv-cycle", "0", "{line}", BLOCKING),
    "receive-first": Case("receive_first", "hung", "recv-cycle", "0-2", "{line}"),
    "batch": Case("batch", *UNANSWERED, "1", "{line}"),
    "batch-overwritten": Case("batch", *UNANSWERED, "1", "{line}", OVERWRITTEN, ranks=5),
    "early-receive": Case("early_receive", *LATE, "2", "{line}", {"EAGER": "1"}),
    "kernel": Case("kernel", "stalled", "stuck-in-library", "", "{line}"),
    "kernel-timing": Case("kernel", "stalled", "device-stuck", "1", "{line}", TIMING),
    "lone-kernel": Case("lone_kernel", "stalled", "device-stuck", "1", "{line}"),
    "fsdp": Case("fsdp", *MISMATCH, "1", "(ranks 0-1)", ranks=4),
    "pipeline": Case("pipeline", *LATE, "2", "{line}", ranks=4),
    "graph": Case("graph", *LATE, "", "CUDA graph"),
    "two-backends": Case("two_backends", "stalled", "collective-cycle", "1", "{line}", BOTH),
}
