import orjson
import pytest

from fsm.records.job import JobVersion
from jobspec.admit import admit
from rpc.views.jobs import job_view
from tests.rpc.api.jobs import QUICK, SERVICE, TOLERANT, job_json


@pytest.mark.parametrize(
    ("kind", "group"),
    [
        ("service", QUICK + SERVICE + TOLERANT),
        ("service", "update { max_parallel = 0 }"),
        ("system", ""),
        ("batch", ""),
        ("sysbatch", ""),
    ],
)
def test_a_job_that_is_read_and_submitted_again_is_the_same_job(kind, group):
    job, warnings = admit(job_json(job=f'type = "{kind}"', group=group))
    view = job_view(JobVersion(7, 1, job, submit_ns=1, create_index=2, run=2, stable=True), "running", 9)
    assert admit(orjson.loads(orjson.dumps(view))) == (job, warnings)
