"""Corners in which a checker might excuse too much, or too little."""

import pytest
from msgspec.structs import replace

from chaos.checkers.judge import Outcome, judge
from chaos.history.events import Asked, ProcessEnded, ProcessSignalled, ProcessStarted, Read, Replica
from chaos.history.view import View
from chaos.schedules.schedule import parse
from chaos.sim.batch import Experiment
from fsm import apply, commands, rules
from scheduler.planning.placement import Placer
from tests.chaos.mutants import wrap


def simulate(*lines):
    return Experiment(parse("\n".join(lines), "test")).run(0)


def at_level_1(events):
    def lowered(read):
        nodes = {name: replace(node, level=1) for name, node in read.changed.nodes.items()}
        return replace(read, changed=replace(read.changed, nodes=nodes))

    return [lowered(event) if isinstance(event, Read) else event for event in events]


def with_alloc_stops_as(events, **request):
    return [
        replace(event, request=replace(event.request, **request))
        if isinstance(event, Asked) and event.request.verb == "alloc-stop"
        else event
        for event in events
    ]


@pytest.mark.parametrize("fault", ["blackhole", "deafen", "slice"])
def test_a_local_stop_that_the_node_passes_on_is_a_cause(fault):
    """Over HTTP, a node that is heard forwards it: the servers get the same command as for `alloc-stop`."""
    trial = simulate(
        "0s run web", "5s alloc-stop web", f"{5 if fault != 'blackhole' else 6}s {fault} nodes", "20s heal"
    )
    events = with_alloc_stops_as(trial.events, verb="local-stop")
    assert judge(events).violations == []
    assert "I6" in judge([e for e in events if not (isinstance(e, Asked) and e.request.alloc)]).broken


def test_a_local_stop_that_no_server_can_have_heard_excuses_nothing(monkeypatch):
    steps = (
        "0s run web lost_after=1h replace=false",
        "5s blackhole holder:web",
        "6s local-stop web",
        "30s heal",
    )
    assert simulate(*steps).verdict.outcome is Outcome.PASS
    wrap(monkeypatch, rules, "blocks_slot")(lambda original, alloc: original(replace(alloc, held=False)))
    assert "I8" in simulate(*steps).verdict.broken


def test_a_job_that_is_lost_before_any_read_shows_it_is_missed(monkeypatch):
    register = apply._HANDLERS[commands.RegisterJob]
    monkeypatch.setitem(
        apply._HANDLERS,
        commands.RegisterJob,
        lambda transaction, command: None if command.job.id == "lost" else register(transaction, command),
    )
    assert simulate("0s run web", "1s run lost", "3s blackhole n1", "12s heal").verdict.broken == ["R1"]


def test_a_server_that_never_shows_its_state_does_not_pass():
    events = simulate("0s run web", "3s blackhole n1", "12s heal").events
    assert judge(events).outcome is Outcome.PASS
    assert judge([e for e in events if not (isinstance(e, Replica) and e.server == "s2")]).broken == ["R2"]


def test_a_run_whose_job_was_refused_says_why():
    verdict = simulate("0s run web lost_after=1h fence=5s", "3s blackhole n1", "12s heal").verdict
    assert verdict.outcome is Outcome.INCONCLUSIVE
    assert "stop_on_client_after" in verdict.doubts[0]


def test_a_copy_may_win_its_contest_and_be_drained_before_the_next_read():
    trial = simulate(
        "cluster servers=1 nodes=2 heartbeat=1s grace=4s policy_nodes=1 policy=60s",
        "0s ineligible n1",
        "1s run web lost_after=1h",
        "4s undrain n1",
        "5s blackhole n2 for=7s",
        "9s freeze n1 for=4s",
        "11.5s drain n2",
        "30s heal",
    )
    whys = {
        alloc.why
        for event in trial.events
        if isinstance(event, Read)
        for alloc in event.changed.allocs.values()
    }
    assert any("a running copy beats" in why for why in whys) and "node n2 is draining" in whys
    assert trial.verdict.violations == []


def test_a_system_canary_may_wait_for_an_ineligible_node_if_no_other_has_room():
    trial = simulate(
        "cluster servers=1 nodes=2 node_cpu=400",
        "0s ineligible n2",
        "1s run filler cpu=250",
        "2s undrain n2",
        "3s run agent type=system cpu=100 canary=1 lost_after=1h",
        "10s ineligible n2",
        "11s update agent cpu=200",
        "12s blackhole n2 for=8s",
        "25s heal",
    )
    assert trial.verdict.violations == []


def test_a_copy_that_finished_the_work_may_be_collected_before_any_read_shows_it():
    def hidden(trial):
        """Drops every sight of the first copy's return, as if it had been collected at once."""
        first = next(event.alloc for event in trial.events if isinstance(event, ProcessStarted))
        returned = False
        for event in trial.events:
            if isinstance(event, Read) and first in event.changed.allocs:
                row = event.changed.allocs[first]
                if returned or row.status == "complete":
                    rest = {id: other for id, other in event.changed.allocs.items() if id != first}
                    gone = event.gone if returned else {**event.gone, "allocs": [first]}
                    event, returned = (
                        replace(event, changed=replace(event.changed, allocs=rest), gone=gone),
                        True,
                    )
            yield event

    trial = simulate(
        "cluster servers=1 nodes=2",
        "0s run report type=batch run=20s lost_after=1h",
        "5s blackhole holder:report for=19s",
        "40s heal",
    )
    assert trial.verdict.violations == []
    events = list(hidden(trial))
    assert "I6" not in judge(events).broken
    unfinished = [replace(e, code=1) if isinstance(e, ProcessEnded) else e for e in events]
    assert "I6" in judge(unfinished).broken


def test_a_collected_copy_from_an_earlier_run_excuses_no_stop():
    trial = simulate(
        "cluster servers=1 nodes=2",
        "0s run report type=batch run=20s",
        "25s stop report",
        "27s resubmit report",
        "31s gc",
        "32s alloc-stop report",
        "60s heal",
    )
    assert trial.verdict.violations == []
    assert "I6" in judge(with_alloc_stops_as(trial.events, verb="gc", alloc="")).broken


def without_reads(events, start_t, end_t):
    """The history as a reader would have it that got no answer between these times."""
    view = shown = View()
    for event in events:
        if not isinstance(event, Read):
            yield event
        elif event.changed.index >= view.index:
            view = view.plus(event.changed, event.gone)
            if not start_t <= event.t <= end_t:
                changed, gone = view.since(shown)
                shown = view
                yield replace(event, changed=changed, gone=gone)


def test_a_restore_may_erase_the_cause_of_a_stop_before_any_read_shows_it():
    trial = simulate(
        "cluster servers=1 nodes=1",
        "0s run web",
        "4s save",
        "6s update web",
        "11.9s blackhole n1 for=8s",
        "12s restore",
        "25s heal",
    )
    update, restore = [e for e in trial.events if isinstance(e, Asked) and e.t > 6][:2]
    assert (update.request.verb, restore.request.verb) == ("register", "restore")
    assert "I6" not in judge(list(without_reads(trial.events, update.t, restore.t + 0.5))).broken

    # A later restore excuses nothing, if reads had shown the task as wanted since its stop.
    first = next(event for event in trial.events if isinstance(event, ProcessStarted))
    events = sorted([*trial.events, ProcessSignalled(4.0, first.pid)], key=lambda event: event.t)
    events = [e for e in events if not (isinstance(e, ProcessSignalled) and e.pid == first.pid and e.t > 4)]
    assert "I6" in judge(events).broken


def test_a_canary_placed_in_one_plan_with_a_refill_is_the_later_of_the_two():
    trial = simulate(
        "cluster servers=1 nodes=1",
        "0s run web canary=1 auto_promote=true min_healthy=0.5s",
        "2s power-cut n1 for=20s",
        "18s update web",
        "35s heal",
    )
    assert judge(list(without_reads(trial.events, 20, 28))).violations == []


@pytest.mark.parametrize(
    ("runner", "stop_at", "broken"), [("live", "1s", []), ("live", "8s", ["I9"]), ("sim", "1s", ["I9"])]
)
def test_only_a_live_task_that_is_stopped_at_once_may_leave_no_note(runner, stop_at, broken):
    steps = (
        "cluster servers=1 nodes=2",
        "0s run web",
        f"{stop_at} alloc-stop web",
        "9s kill-task web",
        "10s heal",
    )
    began, *events = simulate(*steps).events
    first = next(event.pid for event in events if isinstance(event, ProcessStarted))
    of_processes = (ProcessStarted, ProcessSignalled, ProcessEnded)
    noted = [event for event in events if not (isinstance(event, of_processes) and event.pid == first)]
    assert judge([replace(began, runner=runner, slack_s=2.0), *noted]).broken == broken


def test_a_launch_by_hand_excuses_one_untimely_child():
    trial = simulate(
        "cluster servers=1 nodes=1",
        "0s run report type=batch every=30s run=1s",
        "3s launch report",
        "6s launch report",
        "9s heal",
    )
    assert trial.verdict.violations == []
    *_, last = (e for e in trial.events if isinstance(e, Asked) and e.request.verb == "launch")
    assert judge([event for event in trial.events if event is not last]).broken == ["I17"]


def test_a_stop_that_is_taken_back_was_still_due_on_a_node_in_touch():
    trial = simulate("cluster servers=1 nodes=1 sites=1", "0s run web per_site=true", "60s heal")
    reads = [event for event in trial.events if isinstance(event, Read) and 10 < event.t < 55]
    *_, row = (a for e in trial.events if isinstance(e, Read) and e.t < 10 for a in e.changed.allocs.values())

    def showing(read, desired):
        return replace(read, changed=replace(read.changed, allocs={row.id: replace(row, desired=desired)}))

    def stopped_until(read):
        swaps = {id(reads[0]): showing(reads[0], "stop"), id(read): showing(read, "run")}
        return judge([swaps.get(id(event), event) for event in trial.events]).broken

    assert "I4" not in stopped_until(reads[1])
    assert "I4" in stopped_until(reads[-1])


def test_a_history_at_level_1_is_not_held_to_tokens_that_fit_a_double():
    events = simulate("cluster servers=1 nodes=1", "0s run web", "9s heal").events
    events = [replace(e, token=2**60) if isinstance(e, ProcessStarted) else e for e in events]
    assert judge(events).broken == ["I2"]
    assert judge(at_level_1(events)).broken == []


def test_a_history_at_level_1_may_replace_a_copy_where_its_lease_has_just_expired(monkeypatch):
    monkeypatch.setattr(Placer, "shuns", lambda *_: False)
    trial = simulate(
        "cluster servers=1 nodes=1 grace=30s",
        "0s run web fence=5s kill_timeout=1s",
        "5s blackhole n1 for=15s",
        "25s heal",
    )
    assert trial.verdict.broken == ["I8"]
    assert judge(at_level_1(trial.events)).broken == []
