import asyncio

from chaos.sim.loop import SimLoop
from rpc.http.turns import take_background_turn, writing


def test_background_work_stands_aside_for_a_write_but_is_never_starved():
    async def scenario():
        now, started_s = asyncio.get_running_loop().time, asyncio.get_running_loop().time()
        with writing():
            waiting = asyncio.create_task(take_background_turn())
            await asyncio.sleep(0.005)
            assert not waiting.done()
        await waiting
        assert now() - started_s < 0.006
        with writing():
            await asyncio.wait_for(asyncio.gather(*(take_background_turn() for _ in range(100))), 0.03)

    SimLoop().run(scenario())
