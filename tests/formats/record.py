"""Store what this release writes, for every later one to read: logs with their effects, frames, a history.

    python -m tests.formats.record VERSION

Add a folder for each release. Never remake one that has been released.
"""

import lzma
import sys
from collections import defaultdict
from pathlib import Path
from unittest import mock

import msgspec

from chaos.history import events
from chaos.schedules import schedule
from chaos.schedules.generate import generate
from chaos.sim.network import SimChannel
from chaos.sim.simulate import simulate
from fsm import commands, snapshot
from fsm.records.acl import JoinToken, Policy, Token
from fsm.records.base import HOUR
from fsm.records.variable import DataKey, Variable
from fsm.state_machine import StateMachine
from tests.scenarios.script import Script
from tests.scenarios.test_scenarios import SCENARIOS
from tests.support.workbench import START_NS, Bench, make_job

RELEASES = Path(__file__).parent / "releases"
SEEDS = range(1, 61)


def logs_of(run):
    """What each state machine that `run` starts from nothing is given."""
    logs, real = defaultdict(list), StateMachine.apply

    def apply(machine, term, payload):
        if machine in logs or machine.store.index == 1:
            logs[machine].append((term, payload))
        return real(machine, term, payload)

    with mock.patch.object(StateMachine, "apply", apply):
        run()
    return list(logs.values())


def replay(log):
    """The outcomes and the final state, and the branches of `fsm` that led there."""
    machine, branches = StateMachine(), set()

    def trace(frame, *_):
        last = [0]

        def line(frame, *_):
            branches.add((frame.f_code.co_filename, last[0], frame.f_lineno))
            last[0] = frame.f_lineno
            return line

        return line if "/fsm/" in frame.f_code.co_filename else None

    sys.settrace(trace)
    outcomes = [machine.apply(term, payload) for term, payload in log]
    sys.settrace(None)
    return {"entries": log, "outcomes": outcomes, "state": list(machine.snapshot())}, branches


def covering(logs):
    """A few logs that together take every branch that any takes."""
    replays, seen, chosen = [replay(log) for log in logs], set(), []
    while True:
        record, branches = max(replays, key=lambda each: len(each[1] - seen) / (len(each[0]["entries"]) + 20))
        if branches <= seen:
            return chosen
        chosen.append(record)
        seen |= branches


def administer():
    """What neither the scenarios nor the simulator do."""
    bench = Bench()
    for number in range(8):
        bench.run(make_job("web", Priority=10 + number))
    saved = list(snapshot.chunks(bench.store))
    for command in (
        commands.RevertJob("web", 2),
        commands.RevertJob("web", 1),
        commands.MarkStable("web", 5, True),
        commands.SeedSecrets("management", "join"),
        commands.BootstrapAcl("first", "hash"),
        commands.PutPolicy(Policy("read", "", {"node": {"": ("read",)}})),
        commands.CreateToken(Token("brief", "a", policies=("read",), expires_ns=START_NS - 2 * HOUR)),
        commands.CreateToken(Token("lasting", "b", policies=("read",))),
        commands.UpdateToken("lasting", "renamed", False, ("read",)),
        commands.CreateJoinToken(JoinToken("join", "c", START_NS + HOUR)),
        commands.EnrolNode("n1", "d", "n1", "join"),
        commands.RevokeNode("n1"),
        commands.PutDataKey(DataKey("key", b"material")),
        commands.PutVariable(Variable("a/b", "key", b"sealed")),
        commands.PutVariable(Variable("a/b", "key", b"other"), check_index=0),
        commands.DeleteVariable("a/b"),
        commands.DeleteToken("lasting"),
        commands.DeletePolicy("read"),
        commands.DeleteJoinToken("join"),
        commands.RestorePart("broken", 0, b"\xc1", last=True),
        *(commands.RestorePart("id", n, chunk, chunk is saved[-1]) for n, chunk in enumerate(saved)),
        commands.NewGeneration(),
    ):
        bench.apply(command, f"request-{len(bench.entries)}", bench.store.index)


def play(scenario):
    script = Script()
    for line in scenario.splitlines():
        if line and not line.startswith(("-->", "#", "===")):
            script.play(line)


def main(folder):
    folder.mkdir(parents=True)
    frames, send = {}, SimChannel.send

    def note(channel, frame):
        if frame:
            read = msgspec.msgpack.decode(frame)
            frames.setdefault(
                str(read[0] if isinstance(read, list) else (read.get("t"), sorted(read))), frame
            )
        send(channel, frame)

    logs = logs_of(administer)
    for scenario in SCENARIOS:
        logs += logs_of(lambda text=scenario.values[1]: play(text))
    with mock.patch.object(SimChannel, "send", note):
        for seed in SEEDS:
            logs.append(max(logs_of(lambda n=seed: simulate(generate(n, simulated=True), n)), key=len))
    files = {
        "logs.msgpack": msgspec.msgpack.encode(covering(logs)),
        "frames.msgpack": msgspec.msgpack.encode(list(frames.values())),
        "history.jsonl": events.encode(simulate(schedule.find("reconnect"), 1).events),
    }
    for name, data in files.items():
        (folder / f"{name}.xz").write_bytes(lzma.compress(data))


if __name__ == "__main__":
    main(RELEASES / sys.argv[1])
