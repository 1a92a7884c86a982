"""What site tooling and shells use."""

import os
import re
import sys
from pathlib import Path

import pytest

import hangscope
from support.samples import REAL_BUNDLE
from support.tools import HANGSCOPE, REPOSITORY, run


def test_errors_carry_their_remedy(tmp_path):
    capture = hangscope.load_bundle(REAL_BUNDLE)
    for mistake in (
        lambda: hangscope.load_bundle(tmp_path / "absent.zip"),
        lambda: hangscope.attach(pid=os.getpid(), window=-1),
        lambda: hangscope.diagnose(capture, signatures=[tmp_path / "absent"]),
    ):
        with pytest.raises(hangscope.HangscopeError) as raised:
            mistake()
        assert raised.value.cause and raised.value.remedy


def test_importing_the_package_loads_nothing_else():
    code = "import sys; old = {*sys.modules}; import hangscope; print(*{*sys.modules} - old)"
    assert run([sys.executable, "-c", code]).stdout.split() == ["hangscope"]
    assert all(getattr(hangscope, name) for name in hangscope.__all__)


def test_the_manual_s_example_runs(tmp_path):
    manual = (REPOSITORY / "docs/python-api.md").read_text()
    example = re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1]
    done = run([sys.executable, "-c", example, REAL_BUNDLE], cwd=tmp_path)
    assert "stalled root-stuck-in-gather 0" in done.stdout, done.stderr


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("sh", ["share"]), ("report --format m", ["markdown"]), ("share --re", ["--redact"])],
)
def test_completion_in_bash(typed, offered):
    script = f"""eval "$(hangscope --show-completion)"
    COMP_WORDS=(hangscope {typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
    $(complete -p hangscope | grep -o '_\\w*') hangscope; echo "${{COMPREPLY[@]}}" """
    path = f"{Path(HANGSCOPE).parent}:{os.environ['PATH']}"
    done = run(["bash", "-c", script], env=os.environ | {"PATH": path})
    assert done.stdout.split() == offered, done.stderr
