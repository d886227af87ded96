"""Which blocking queries count as the same question."""

import asyncio
from types import SimpleNamespace

import pytest
from aiohttp.test_utils import make_mocked_request

from rpc.api.call import Call


@pytest.mark.parametrize(
    ("path", "token", "shared"),
    [
        ("/v1/job/web/allocations?index=7", "one", True),
        ("/v1/job/web/allocations", "other", False),
        ("/v1/job/web/allocations?namespace=other", "one", False),
        ("/v1/job/web%2Fallocations", "one", False),
    ],
)
def test_only_the_same_question_with_the_same_token_shares_an_answer(path, token, shared):
    async def main():
        observer = SimpleNamespace(server=None, changes=None, events=None, open_reads={})
        first, second = (
            Call(make_mocked_request("GET", asked, {"X-Nomad-Token": secret}), {}, observer)
            for asked, secret in (("/v1/job/web/allocations", "one"), (path, token))
        )
        turns = [asyncio.create_task(call._share_or_take_turn()) for call in (first, second)]
        await turns[0]
        assert first.is_shared == shared
        first.stop_sharing()
        await turns[1]

    asyncio.run(main())
