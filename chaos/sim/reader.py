"""Reads a server's store through the API's own views, as a live run reads them over HTTP."""

from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

from msgspec.structs import replace

from chaos.history.view import (
    AllocRow,
    DeploymentRow,
    EvalRow,
    JobRow,
    NodeRow,
    Row,
    ServiceRow,
    VersionRow,
    View,
)
from fsm.records.alloc import Alloc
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


class Reader:
    """One for each server process. It converts only the records replaced since its last read."""

    def __init__(self) -> None:
        self._view = View()
        self._rows: dict[object, tuple[object, Any]] = {}

    def read(self, store: Store) -> View:
        if store.index != self._view.index:
            self._view = self._build(store)
        return self._view

    def _build(self, store: Store) -> View:
        indexes = {head.current for head in store.jobs.values()}
        indexes.update(alloc.version_index for alloc in store.allocs.values())
        versions = {index: store.versions[index] for index in sorted(indexes)}
        view = View(
            store.index,
            jobs={job_id: self._job(store, job_id) for job_id in sorted(store.jobs)},
            versions=self._table(versions, lambda version: VersionRow.from_api(job_view(version))),
            nodes=self._nodes(store),
            evals=self._table(store.evals, lambda evaluation: EvalRow.from_api(eval_view(evaluation))),
            deployments=self._table(store.deployments, lambda d: DeploymentRow.from_api(deployment_view(d))),
            services={row.id: row for row in self._services(store)},
        )
        for row in self._table(store.allocs, lambda alloc: self._alloc(store, alloc)).values():
            view.add_alloc(row)
        return view

    def _nodes(self, store: Store) -> dict[str, NodeRow]:
        rows = self._table(
            store.nodes, lambda node: NodeRow.from_api(node_stub(node) | node_resources(node.info))
        )
        for name, row in rows.items():
            if copies := store.unclaimed_by_node.sorted(row.uuid):
                rows[name] = replace(row, unclaimed={copy.id: copy.slot.job_id for copy in copies})
        return rows

    def _table(self, records: dict[Any, Record], convert: Callable[[Record], R]) -> dict[str, R]:
        table = {}
        for key, record in records.items():
            known = self._rows.get(key)
            if known is None or known[0] is not record:
                known = self._rows[key] = (record, convert(record))
            table[known[1].id] = known[1]
        return table

    @staticmethod
    def _alloc(store: Store, alloc: Alloc) -> AllocRow:
        version = store.versions[alloc.version_index]
        # Of the whole job, a row needs only its name.
        job = {"ID": version.job.id, "JobModifyIndex": version.index}
        return AllocRow.from_api(alloc_view(alloc, version, job=job))

    @staticmethod
    def _job(store: Store, job_id: str) -> JobRow:
        head = store.jobs[job_id]
        version = store.versions[head.current]
        summary = summary_view(version, store.summary(job_id), Counter(), head.modify_index)
        return JobRow.from_api(job_stub(version, store.job_status(job_id), head.modify_index, summary))

    @staticmethod
    def _services(store: Store) -> list[ServiceRow]:
        return [
            ServiceRow.from_api(service_view(alloc, entry, ""))
            for name in sorted(store.allocs_by_service)
            for alloc in store.allocs_by_service.sorted(name)
            for entry in alloc.listed_services
            if entry.name == name_of(name)
        ]
