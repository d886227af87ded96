import pytest

from chaos.live.cluster import LiveCluster
from tests.rpc.api.jobs import PATIENT


@pytest.fixture(scope="module")
def small_cluster():
    with LiveCluster(servers=1, nodes=1, server_config=PATIENT) as cluster:
        yield cluster


@pytest.fixture(scope="module", autouse=True)
def no_docker(tmp_path_factory):
    """Nodes look for an engine, and must not find the machine's own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DOCKER_HOST", f"unix://{tmp_path_factory.getbasetemp()}/no-docker")
        yield
