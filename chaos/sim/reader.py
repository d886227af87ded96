"""Reads a server's store through the API's own views, as a live run reads them over HTTP."""

from collections import Counter
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec.structs import replace

from chaos.history.rows import Row
from chaos.history.versions import VersionRow
from chaos.history.view import AllocRow, DeploymentRow, EvalRow, JobRow, NodeRow, ServiceRow, View
from fsm.records.alloc import Alloc
from fsm.records.deployment import Deployment
from fsm.records.evaluation import Evaluation
from fsm.records.job import JobHead, JobVersion
from fsm.records.node import Node
from fsm.records.scopes import name_of
from fsm.store import Store
from rpc.views.allocs import alloc_view
from rpc.views.deployments import deployment_view
from rpc.views.evaluations import eval_view
from rpc.views.jobs import job_stub, job_view, summary_view
from rpc.views.nodes import node_resources, node_stub
from rpc.views.services import service_view

Record = TypeVar("Record")
R = TypeVar("R", bound=Row)


class _Rows(Generic[Record, R]):
    """One table of a view. It converts only the records replaced since it was last asked."""

    def __init__(self, convert: Callable[[Store, Record], R]) -> None:
        self._convert = convert
        self._records: dict[Any, Record] = {}
        self._by_key: dict[Any, R] = {}
        self._by_id: dict[str, R] = {}

    def of(self, store: Store, records: dict[Any, Record]) -> dict[str, R]:
        """The very same dict as before if nothing has changed, which makes views quick to compare."""
        if records != self._records:
            before, rows = self._records, self._by_key
            self._by_key = {
                key: rows[key] if before.get(key) == record else self._convert(store, record)
                for key, record in records.items()
            }
            self._records, self._by_id = dict(records), {row.id: row for row in self._by_key.values()}
        return self._by_id


class Reader:
    """One for all servers, whose records are mostly equal."""

    def __init__(self) -> None:
        self._view = View()
        self._store: Store | None = None
        self._jobs, self._nodes, self._allocs = _Rows(_job), _Rows(_node), _Rows(_alloc)
        self._versions, self._evals, self._deployments = _Rows(_version), _Rows(_eval), _Rows(_deployment)

    def read(self, store: Store) -> View:
        if store is not self._store or store.index != self._view.index:
            self._store, self._view = store, self._build(store)
        return self._view

    def _build(self, store: Store) -> View:
        indexes = {head.current for head in store.jobs.values()}
        indexes.update([alloc.version_index for alloc in store.allocs.values()])
        jobs = {
            job_id: _JobFacts(
                head, store.versions[head.current], store.summary(job_id), store.job_status(job_id)
            )
            for job_id, head in sorted(store.jobs.items())
        }
        view = View(
            store.index,
            jobs=self._jobs.of(store, jobs),
            versions=self._versions.of(store, {index: store.versions[index] for index in sorted(indexes)}),
            nodes=_with_unclaimed(store, self._nodes.of(store, store.nodes)),
            evals=self._evals.of(store, store.evals),
            deployments=self._deployments.of(store, store.deployments),
            services={row.id: row for row in _services(store)},
        )
        for row in self._allocs.of(store, store.allocs).values():
            view.add_alloc(row)
        return view


class _JobFacts(NamedTuple):
    head: JobHead
    version: JobVersion
    summary: dict[str, Counter[str]]
    status: str


def _job(_: Store, facts: _JobFacts) -> JobRow:
    head, version, counts, status = facts
    summary = summary_view(version, counts, Counter(), head.modify_index)
    return JobRow.from_api(job_stub(version, status, head.modify_index, summary))


def _version(_: Store, version: JobVersion) -> VersionRow:
    return VersionRow.from_api(job_view(version))


def _node(_: Store, node: Node) -> NodeRow:
    return NodeRow.from_api(node_stub(node) | node_resources(node.info))


def _with_unclaimed(store: Store, rows: dict[str, NodeRow]) -> dict[str, NodeRow]:
    return rows | {
        name: replace(row, unclaimed={copy.id: copy.slot.job_id for copy in copies})
        for name, row in rows.items()
        if store.unclaimed and (copies := store.unclaimed_by_node.sorted(row.uuid))
    }


def _alloc(store: Store, alloc: Alloc) -> AllocRow:
    version = store.versions[alloc.version_index]
    # Of the whole job, a row needs only its name.
    job = {"ID": version.job.id, "JobModifyIndex": version.index}
    return AllocRow.from_api(alloc_view(alloc, version, job=job))


def _eval(_: Store, evaluation: Evaluation) -> EvalRow:
    return EvalRow.from_api(eval_view(evaluation))


def _deployment(_: Store, deployment: Deployment) -> DeploymentRow:
    return DeploymentRow.from_api(deployment_view(deployment))


def _services(store: Store) -> list[ServiceRow]:
    return [
        ServiceRow.from_api(service_view(alloc, entry, ""))
        for name in sorted(store.allocs_by_service)
        for alloc in store.allocs_by_service.sorted(name)
        for entry in alloc.listed_services
        if entry.name == name_of(name)
    ]
