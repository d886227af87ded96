from client.interfaces.supervisor import Lease, TaskKey
from client.supervisor.deadlines import Deadlines, Kill

QUICK, SLOW = TaskKey("a", "quick"), TaskKey("a", "slow")


def _fenced_at_10() -> Deadlines:
    deadlines = Deadlines()
    deadlines.set_lease("a", Lease(10, {"quick": 1, "slow": 5}), 0)
    deadlines.started(QUICK)
    deadlines.started(SLOW)
    return deadlines


def _play(deadlines: Deadlines) -> list[tuple[float, str, Kill]]:
    kills = []
    while (now_s := deadlines.next_due_s()) is not None:
        kills += [(now_s, key.task, kill) for key, kill in deadlines.due(now_s).kills]
    return kills


def test_each_task_is_signalled_at_the_deadline_and_killed_after_its_own_timeout():
    assert _play(_fenced_at_10()) == [
        (10, "quick", Kill.SIGNAL),
        (10, "slow", Kill.SIGNAL),
        (11, "quick", Kill.FORCE),
        (15, "slow", Kill.FORCE),
    ]


def test_a_stop_can_bring_the_kill_forward_but_never_put_it_off():
    deadlines = _fenced_at_10()
    deadlines.stop(QUICK, 100, now_s=2)
    deadlines.stop(SLOW, 1, now_s=3)
    deadlines.stop(SLOW, 100, now_s=3)
    assert _play(deadlines) == [
        (2, "quick", Kill.SIGNAL),
        (3, "slow", Kill.SIGNAL),
        (4, "slow", Kill.FORCE),
        (11, "quick", Kill.FORCE),
    ]


def test_expiry_is_final_even_before_anyone_has_looked():
    deadlines = _fenced_at_10()
    assert not deadlines.set_lease("a", Lease(99), 10)
    assert not deadlines.set_lease("a", None, 10)
    assert not deadlines.may_start("a", fenced=False, now_s=10)
    assert [deadlines.due(10).expired, deadlines.due(11).expired] == [["a"], []]
