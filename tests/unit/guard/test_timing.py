"""The guard's rules, on a simulated clock and simulated jobs."""

from types import SimpleNamespace

import pytest

from hangscope.guard.stalls import Stalls
from hangscope.guard.time_limit import capture_time, lead_of, poll_seconds
from hangscope.guard.traffic_probe import Totals
from hangscope.model.capture import Job
from hangscope.model.wire import Selector
from hangscope.sources.live.schedulers.base import Target


def simulate(stall, seconds, verdict_at, messages_at):
    """The times of the probes, the looks and the reports."""
    stalls, probes, looks, reports = Stalls(stall, 0), [], [], []
    while (now := stalls.next_probe) < seconds:
        probes.append(now)
        stalls.add_probe(Totals({("node", 1): (None, messages_at(now))}, True), now)
        if stalls.wants_look(now):
            looks.append(now)
            diagnosis = SimpleNamespace(verdict=verdict_at(now), ranks=[], findings=[])
            if stalls.add_look(diagnosis, now) and stalls.is_new(diagnosis):
                reports.append(now)
    return probes, looks, reports


def test_a_hang_is_reported_once_and_no_sooner_than_the_stall():
    _, _, reports = simulate(
        600, 86400, lambda t: "hung" if t > 5000 else "progressing", lambda t: min(t, 5000)
    )
    assert len(reports) == 1 and 5600 <= reports[0] <= 5900


def test_each_of_two_stalls_is_reported_and_a_short_wait_is_not():
    waits = [(1000, 4000), (6000, 6700), (9000, 12000)]

    def since(t):
        return next((start for start, end in waits if start <= t < end), None)

    _, _, reports = simulate(
        600, 15000, lambda t: "stalled" if since(t) else "progressing", lambda t: since(t) or t
    )
    assert [since(t) for t in reports] == [1000, 9000]


def test_a_job_that_always_looks_stalled_but_sends_messages_is_not_reported():
    _, looks, reports = simulate(60, 86400, lambda _: "stalled", lambda t: t // 90)
    assert looks and not reports


@pytest.mark.parametrize("messages_at", [lambda t: t, lambda _: 0], ids=["talking", "computing"])
def test_a_short_stall_backs_off_on_a_healthy_job(messages_at):
    probes, looks, _ = simulate(5, 7200, lambda _: "progressing", messages_at)
    assert sum(t > 3600 for t in probes) <= 60 and sum(t > 3600 for t in looks) <= 30


def job(limit, nodes=2):
    hosts = [f"node{n}" for n in range(nodes)]
    return Target(Job("1", hosts=hosts), 0, Selector(), start_time=1000, end_time=1000 + limit)


def test_the_lead_grows_with_the_job_up_to_a_quarter_of_its_limit():
    assert 60 < lead_of(job(86400)) < lead_of(job(86400, nodes=4000)) < 1800
    assert lead_of(job(60, nodes=4000)) == 15


def test_only_an_extension_brings_a_second_capture():
    assert capture_time(job(3603), captured_for=job(3600).end_time) is None
    assert capture_time(job(7200), captured_for=job(3600).end_time) == 8200 - lead_of(job(7200))


def test_a_day_of_watching_asks_about_once_a_minute():
    now = questions = 0
    while now < 86400:
        now, questions = now + poll_seconds(now, 60), questions + 1
    assert questions < 1460
