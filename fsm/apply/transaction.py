"""One entry being applied: its time, its ids, and the few ways in which every command writes."""

import hashlib
import uuid
from typing import Any

from msgspec.structs import replace

from fsm.commands import Entry
from fsm.records.alloc import Alloc, Decision, Story
from fsm.records.cluster import Outcome, Refusal, Retention
from fsm.records.evaluation import EvalStatus, Evaluation, Trigger
from fsm.records.job import JobVersion
from fsm.records.node import Node, NodeEvent
from fsm.sharing import shared
from fsm.store import Store

_USUAL_RETENTION = Retention()


class RefusedError(Exception):
    """Raised by a command's handler, and turned into a value before it leaves `apply`."""

    def __init__(self, refusal: Refusal, message: str) -> None:
        super().__init__(message)
        self.refusal = refusal


class Transaction:
    def __init__(self, store: Store, entry: Entry) -> None:
        self.store = store
        self.index = store.index + 1
        self.now_ns = max(entry.now_ns, store.now_ns)
        self.retention = entry.retention or _USUAL_RETENTION
        self.version_index = 0
        self.warnings: list[str] = []
        self._eval_ids: list[str] = []
        self._seed, self._ids_made = entry.id, 0

    def outcome(self) -> Outcome:
        return Outcome(
            self.index,
            eval_ids=tuple(self._eval_ids),
            version_index=self.version_index,
            warnings=tuple(self.warnings),
        )

    def roll_back(self, refusal: Refusal, message: str) -> Outcome:
        self.store.undo(self.store.changes)
        self.store.changes.clear()
        return Outcome(self.index, refusal, message)

    def new_id(self) -> str:
        self._ids_made += 1
        digest = hashlib.blake2b(f"{self._seed}/{self._ids_made}".encode(), digest_size=16).digest()
        return str(uuid.UUID(bytes=digest))

    def job(self, job_id: str) -> JobVersion:
        if (current := self.store.current(job_id)) is None:
            raise RefusedError(Refusal.NOT_FOUND, "job not found")
        return current

    def node(self, node_id: str) -> Node:
        if (node := self.store.nodes.get(node_id)) is None:
            raise RefusedError(Refusal.NOT_FOUND, "node not found")
        return node

    def change_node(self, node: Node, event: tuple[str, str] | None = None, /, **changes: Any) -> Node:
        """`event` is a subsystem and a message."""
        if event:
            changes["events"] = (*node.events, NodeEvent(self.now_ns, *event))[-self.retention.node_events :]
        node = replace(node, modify_index=self.index, **changes)
        self.store.nodes.put(node)
        return node

    def change_alloc(self, alloc: Alloc, /, **changes: Any) -> Alloc:
        changes.setdefault("revision", self.index)
        changes["modify_index"], changes["modify_ns"] = self.index, self.now_ns
        alloc = replace(alloc, **changes)
        self.store.allocs.put(alloc)
        return alloc

    def tell(self, alloc: Alloc, rule: str, text: str) -> None:
        """Add to the allocation's story, which keeps its first decision and its latest ones."""
        story = self.store.stories.get(alloc.id)
        decision = Decision(self.now_ns, shared(rule), text)
        decisions = (*story.decisions, decision) if story else (decision,)
        if len(decisions) > self.retention.decisions:
            decisions = (decisions[0], *decisions[2:])
        self.store.stories.put(Story(alloc.id, alloc.slot, alloc.node_id, alloc.node_name, decisions))

    def new_eval(self, job_id: str, trigger: Trigger, **fields: Any) -> Evaluation:
        if current := self.store.current(job_id):
            job = current.job
            fields |= {"job_type": job.type.value, "priority": job.priority, "version_index": current.index}
        evaluation = Evaluation(
            self.new_id(),
            job_id,
            trigger,
            create_ns=self.now_ns,
            modify_ns=self.now_ns,
            create_index=self.index,
            modify_index=self.index,
            **fields,
        )
        self.store.evals.put(evaluation)
        return evaluation

    def change_eval(self, evaluation: Evaluation, /, **changes: Any) -> None:
        self.store.evals.put(replace(evaluation, modify_index=self.index, modify_ns=self.now_ns, **changes))

    def answer_with_eval(self, job_id: str, trigger: Trigger, **fields: Any) -> None:
        """An evaluation of the caller's own, which it can follow to its end."""
        current = self.store.current(job_id)
        has_timers = current and (current.job.has_timers or job_id in self.store.allocs_by_job)
        if has_timers or not (current and current.job.launches_children):
            self._eval_ids.append(self.new_eval(job_id, trigger, **fields).id)

    def evaluate(self, job_id: str, trigger: Trigger, node_id: str = "") -> None:
        """See that the job is looked at again, after this entry."""
        for evaluation in self.store.open_evals_by_job.sorted(job_id):
            waiting = evaluation.status is EvalStatus.PENDING and not evaluation.wait_until_ns
            if waiting and evaluation.trigger is trigger:
                # Touching it keeps a plan made before this entry from completing it.
                if evaluation.modify_index < self.index:
                    self.change_eval(evaluation)
                return
        self.new_eval(job_id, trigger, node_id=node_id)
