import pytest

from chaos.live.cluster import LiveCluster
from tests.rpc.api.jobs import PATIENT


@pytest.fixture(scope="module")
def small_cluster():
    with LiveCluster(servers=1, nodes=1, server_config=PATIENT) as cluster:
        yield cluster
