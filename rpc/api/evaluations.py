"""Evaluations."""

from fsm.records.evaluation import Evaluation
from fsm.records.scopes import name_of
from fsm.store import Store
from rpc.api.allocs import send_allocs
from rpc.api.call import Call, Routes
from rpc.api.places import jobs_asked
from rpc.http.errors import found
from rpc.http.lists import by_creation, owned, send_page
from rpc.views.evaluations import eval_stub, eval_view

routes = Routes()

_MAX_RELATED = 100


def _listed(call: Call, store: Store) -> list[Evaluation]:
    job_id, status = call.text("job"), call.text("status")
    asked = jobs_asked(call, store)
    rows = [row for row in owned(call, store.evals) if asked is None or row.job_id in asked]
    return [row for row in rows if status in ("", row.status) and job_id in ("", name_of(row.job_id))]


@routes.get("/v1/evaluations", needs="read-job")
async def list_evals(call: Call) -> object:
    return await send_page(call, _listed(call, await call.read(("evals", ""))), by_creation, eval_view)


@routes.get("/v1/evaluation/{eval}", needs="read-job")
async def read_eval(call: Call) -> object:
    store = await call.read(("evals", call.path["eval"]))
    evaluation = found(store.evals, call.path["eval"], "eval")
    view = eval_view(evaluation)
    if call.flag("related"):
        view["RelatedEvals"] = [eval_stub(other) for other in _related(store, evaluation)]
    return view


@routes.get("/v1/evaluation/{eval}/allocations", needs="read-job")
async def list_eval_allocs(call: Call) -> object:
    eval_id = call.path["eval"]
    store = await call.read(("eval-allocs", eval_id))
    evaluation = store.evals.get(eval_id)
    allocs = store.allocs_by_job[evaluation.job_id].values() if evaluation else ()
    return await send_allocs(call, store, [alloc for alloc in allocs if alloc.eval_id == eval_id])


def _related(store: Store, first: Evaluation) -> list[Evaluation]:
    chain = [first]
    for evaluation in chain:
        for eval_id in (evaluation.previous_id, evaluation.blocked_id):
            if (other := store.evals.get(eval_id)) and other not in chain and len(chain) <= _MAX_RELATED:
                chain.append(other)
    return chain[1:]
