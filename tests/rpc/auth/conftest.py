import pytest

from chaos.live.cluster import LiveCluster
from tests.rpc.api.jobs import PATIENT
from tests.rpc.auth.helpers import SHORT_TIMES


@pytest.fixture(scope="module")
def cluster():
    with LiveCluster(servers=1, nodes=1, secure=True, server_config=PATIENT, config=SHORT_TIMES) as cluster:
        yield cluster
