from tests.rpc.api.conftest import no_docker  # noqa: F401
