from hangscope.collectors.source.waiting_loops import waiting_loop
from hangscope.model.capture import Frame


def test_a_loop_that_computes_for_long_between_its_naps_is_no_wait(tmp_path):
    source = tmp_path / "loop.py"
    source.write_text("while True:\n    result = solve()\n    time.sleep(0.001)\n")
    napping = (Frame("<module>", str(source), 3),)
    assert waiting_loop(napping)
    assert not waiting_loop(napping, has_long_rounds=True)
