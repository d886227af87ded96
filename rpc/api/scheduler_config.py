"""The cluster's scheduler settings."""

from typing import Literal

from fsm.commands import ConfigureScheduler
from fsm.records.cluster import Refusal, SchedulerSettings
from rpc.api.call import Call, Routes
from rpc.api.unsupported import lacking
from rpc.http.bodies import Body
from rpc.http.errors import ApiError

routes = Routes()

_FIELDS = {"system": "System", "sysbatch": "SysBatch", "batch": "Batch", "service": "Service"}


class PreemptionBody(Body, frozen=True):
    system_scheduler_enabled: bool = False
    sys_batch_scheduler_enabled: bool = False
    batch_scheduler_enabled: bool = False
    service_scheduler_enabled: bool = False

    @property
    def job_types(self) -> tuple[str, ...]:
        flags = (
            *(self.system_scheduler_enabled, self.sys_batch_scheduler_enabled),
            *(self.batch_scheduler_enabled, self.service_scheduler_enabled),
        )
        return tuple(name for name, flag in zip(_FIELDS, flags, strict=True) if flag)


class SchedulerBody(Body, frozen=True):
    scheduler_algorithm: Literal["", "binpack", "spread"] = ""
    preemption_config: PreemptionBody = PreemptionBody()
    memory_oversubscription_enabled: bool = True
    reject_job_registration: bool = False
    pause_eval_broker: bool = False


@routes.get("/v1/operator/scheduler/configuration", needs="operator:read")
async def read_settings(call: Call) -> object:
    settings = (await call.read(("cluster", ""))).cluster.scheduler
    config = {
        "SchedulerAlgorithm": "spread" if settings.spreads else "binpack",
        "PreemptionConfig": {
            f"{f}SchedulerEnabled": name in settings.preempting for name, f in _FIELDS.items()
        },
        "MemoryOversubscriptionEnabled": True,
        "RejectJobRegistration": False,
        "PauseEvalBroker": False,
        "CreateIndex": 1,
        "ModifyIndex": settings.modify_index,
    }
    return {"SchedulerConfig": config} | call.read_meta()


@routes.put("/v1/operator/scheduler/configuration", needs="operator:write")
async def write_settings(call: Call) -> object:
    body = await call.body(SchedulerBody, required=True)
    if body.reject_job_registration or body.pause_eval_broker:
        raise lacking("RejectJobRegistration or PauseEvalBroker")
    settings = SchedulerSettings(body.preemption_config.job_types, body.scheduler_algorithm == "spread")
    outcome = await call.propose(
        ConfigureScheduler(settings, call.number("cas") if call.text("cas") else None)
    )
    if outcome.refusal not in (None, Refusal.CONFLICT):
        raise ApiError(400, outcome.message)
    warning = "" if body.memory_oversubscription_enabled else "memory_max is always honoured"
    return {"Updated": outcome.refusal is None, "Index": outcome.index, "Warnings": warning}
