import pytest

from hangscope.collectors.source.waiting_loops import waiting_loop
from hangscope.model.capture import Frame


def test_a_loop_that_computes_for_long_between_its_naps_is_no_wait(tmp_path):
    source = tmp_path / "loop.py"
    source.write_text("while True:\n    result = solve()\n    time.sleep(0.001)\n")
    napping = (Frame("<module>", str(source), 3),)
    assert waiting_loop(napping)
    assert not waiting_loop(napping, has_long_rounds=True)


@pytest.mark.parametrize(
    ("body", "is_wait"),
    [
        ("reply = ask(server); state = parse(reply)", True),
        ("state = improve(state)", False),
        ("state = ask(server); image = render(scene)", False),
    ],
)
def test_a_costly_poll_is_a_wait(body, is_wait, tmp_path):
    source = tmp_path / "loop.py"
    source.write_text(f"while not state.done:\n    {body}\n    time.sleep(0.001)\n")
    napping = (Frame("<module>", str(source), 3),)
    assert bool(waiting_loop(napping, has_long_rounds=True)) == is_wait
