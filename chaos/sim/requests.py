"""Carries out a request inside an agent, as the API's route for it would."""

from chaos.history.events import Answer, Request, Result
from chaos.history.rows import Json
from chaos.history.setup import to_ns
from chaos.sim.enrolment import MANAGEMENT_TOKEN
from client.agent import NodeAgent
from client.errors import NodeError, UnsavedError
from fsm import commands, epochs, snapshot
from fsm.records.cluster import Outcome, Refusal
from fsm.records.job import JobType
from fsm.records.node import DrainSpec
from fsm.store import Store
from jobspec.admit import admit
from jobspec.errors import SpecError
from rpc.auth.joining import NodePass
from rpc.auth.secrets import hashed
from rpc.http.errors import NOTHING_DONE, ApiError
from rpc.server.enrolment import check_node
from rpc.server.errors import UnavailableError, UncertainError
from rpc.server.server import Server
from scheduler.job_changes import decide_revert, decide_scale
from scheduler.planning.rebalance import plan_rebalance
from scheduler.steps import finish


async def ask_server(server: Server, request: Request, job: Json | None, saved: list[bytes]) -> Answer:
    """`saved` holds the chunks of the last snapshot saved."""
    try:
        if request.verb == "gc":
            await server.collect_garbage()
        elif request.verb == "save":
            await server.catch_up()
            saved[:] = snapshot.chunks(server.store)
        elif request.verb == "restore":
            return await _restore(server, list(saved))
        elif request.verb == "begin-restore":
            return await _restore(server, list(saved), whole=False)
        elif request.verb == "join":
            await server.catch_up()
            await check_node(server, NodePass(request.node_uuid, request.key, request.node, request.value))
        elif request.verb == "bootstrap":
            first_token = commands.BootstrapAcl(server.world.new_id(), hashed(MANAGEMENT_TOKEN))
            return _answer(await server.submit(first_token))
        elif request.verb == "rebalance":
            return await _rebalance(server, request)
        else:
            return _answer(await server.submit(_command(server.store, request, job)))
    except (UnavailableError, SpecError) as error:
        return Answer(Result.REFUSED, message=str(error))
    except ApiError as error:
        return Answer(Result.UNKNOWN if error.status == NOTHING_DONE else Result.REFUSED, message=str(error))
    except UncertainError as error:
        return Answer(Result.UNKNOWN, message=str(error))
    return Answer(Result.DONE)


async def ask_node(agent: NodeAgent, request: Request) -> Answer:
    await agent.ready.wait()
    try:
        if request.verb == "local-stop":
            await agent.stop_alloc(request.alloc)
        elif request.verb == "local-start":
            await agent.start_alloc(request.alloc)
        elif request.verb == "local-rollback":
            await agent.roll_back(request.alloc)
        elif request.verb == "restart":
            await agent.restart_alloc(request.alloc, request.key, request.all_tasks)
        elif request.verb == "signal":
            await agent.signal_alloc(request.alloc, "SIGHUP", request.key)
        elif request.verb in ("local-gc", "local-collect"):
            await agent.collect_garbage(request.alloc)
        elif request.verb == "takeover":
            await agent.take_over("", "")
        elif request.verb == "local-inspect":
            agent.link_status()
            await agent.survey.members()
        else:
            await agent.drain(_drain_spec(request))
    except UnsavedError as error:
        return Answer(Result.UNKNOWN, message=str(error))
    except NodeError as error:
        return Answer(Result.REFUSED, message=str(error))
    return Answer(Result.DONE)


def _answer(outcome: Outcome) -> Answer:
    if outcome.refusal is Refusal.INTERNAL:
        raise AssertionError(f"a command broke the state machine: {outcome.message}")
    if outcome.refusal:
        return Answer(Result.REFUSED, message=outcome.message)
    return Answer(Result.DONE, outcome.index)


async def _restore(server: Server, chunks: list[bytes], *, whole: bool = True) -> Answer:
    answer, restore_id = Answer(Result.REFUSED, message="nothing has been saved"), server.world.new_id()
    for number, chunk in enumerate(chunks if whole else chunks[:-1]):
        part = commands.RestorePart(
            restore_id, number, chunk, number == len(chunks) - 1, epochs.floor_at(server.now_ns())
        )
        if (answer := _answer(await server.submit(part))).result is not Result.DONE:
            break
    return answer


async def _rebalance(server: Server, request: Request) -> Answer:
    await server.catch_up()
    current = server.store.current(request.job)
    if current is None or current.stopped or current.job.type is not JobType.SERVICE:
        return Answer(Result.REFUSED, message="only a running service can be rebalanced")
    planned = finish(plan_rebalance(server.store, current, [request.group], server.now_ns()))
    return _answer(await server.submit(planned.command(current)))


def _drain_spec(request: Request) -> DrainSpec:
    return DrainSpec(to_ns(request.deadline_s))


def _command(store: Store, request: Request, job: Json | None) -> commands.Command:
    if request.verb == "register":
        return commands.RegisterJob(admit(job)[0])
    by_verb: dict[str, commands.Command] = {
        "stop": commands.StopJob(request.job),
        "purge": commands.StopJob(request.job, purge=True),
        "evaluate": commands.EvaluateJob(request.job),
        "scale": decide_scale(store, commands.ScaleJob(request.job, request.group, request.count)),
        "revert": decide_revert(store, commands.RevertJob(request.job, request.version)),
        "promote": commands.PromoteDeployment(request.deployment),
        "fail": commands.FailDeployment(request.deployment),
        "pause": commands.PauseDeployment(request.deployment, pause=True),
        "resume": commands.PauseDeployment(request.deployment, pause=False),
        "alloc-stop": commands.StopAlloc(request.alloc),
        "drain": commands.DrainNode(request.node_uuid, _drain_spec(request)),
        "undrain": commands.DrainNode(request.node_uuid, None, mark_eligible=True),
        "ineligible": commands.SetEligibility(request.node_uuid, eligible=False),
        "node-purge": commands.PurgeNode(request.node_uuid),
    }
    return by_verb[request.verb]
