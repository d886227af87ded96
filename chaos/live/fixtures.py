"""A pytest plugin. Name it in your conftest.py: `pytest_plugins = ["chaos.live.fixtures"]`."""

import os
from collections.abc import Iterator

import pytest

from chaos.live.cluster import LiveCluster
from chaos.live.toxiproxy_binary import NoToxiproxyError, find_or_build

_LOG_LINES_SHOWN = 40


@pytest.fixture
def live_cluster(request: pytest.FixtureRequest) -> Iterator[LiveCluster]:
    """Three servers and three nodes behind Toxiproxy. An indirect parameter holds other arguments."""
    arguments = {"servers": 3, "nodes": 3, "proxied": True, **getattr(request, "param", {})}
    if arguments["proxied"]:
        require_toxiproxy()
    with LiveCluster(**arguments) as cluster:
        yield cluster
        # pytest shows this only beside a failure.
        for member in cluster.members:
            print(f"--- {member.name}", *member.log().splitlines()[-_LOG_LINES_SHOWN:], sep="\n")


def require_toxiproxy() -> None:
    """Where it can be neither found nor built, skip loudly, or fail in CI."""
    try:
        find_or_build()
    except NoToxiproxyError as error:
        if os.environ.get("CI"):
            pytest.fail(str(error), pytrace=False)
        pytest.skip(f"NOT TESTED: {error}")
