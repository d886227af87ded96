"""Jobs for the API's tests, and ways to wait on them."""

import orjson
import pytest

from chaos.live.waiting import until
from jobspec.parse import parse_job
from rpc.api_client import ApiError, segment

# For tests that cut nothing: a loaded machine must not pass for a partition.
PATIENT = 'heartbeat_grace = "2m"'
QUICK = 'update {\n min_healthy_time = "100ms"\n health_check = "task_states"\n max_parallel = 4\n}\n'
TOLERANT = 'disconnect {\n lost_after = "1h"\n}\n'
SERVICE = 'network {\n port "http" {}\n}\nservice {\n name = "web"\n provider = "nomad"\n port = "http"\n}\n'


def source(name="web", *, script="exec sleep 3600", count=1, cpu=20, job="", group=QUICK, task=""):
    return f"""
        job "{name}" {{
          {job}
          group "g" {{
            count = {count}
            {group}
            task "t" {{
              driver = "raw_exec"
              config {{
                command = "/bin/sh"
                args = ["-c", {orjson.dumps(script).decode()}]
              }}
              resources {{
                cpu = {cpu}
                memory = 16
              }}
              {task}
            }}
          }}
        }}"""


def job_json(name="web", **options):
    return parse_job(source(name, **options).encode(), "job.hcl")


def deploy(cluster, name, **options):
    """Returns its allocations, once they run and its deployment has succeeded."""
    cluster.run_job(source(name, **options))
    wait_deployed(cluster.api, name)
    return cluster.allocs(name, DesiredStatus="run")


def wait_deployed(api, name):
    def succeeded():
        path = f"/v1/job/{segment(name)}"
        version, deployment = api.get(path)["Version"], api.get(f"{path}/deployment")
        return deployment and (deployment["JobVersion"], deployment["Status"]) == (version, "successful")

    until(f"{name} to be deployed", succeeded)


def refusal(api, method, path, body=None, /, **params):
    with pytest.raises(ApiError) as error:
        api.request(method, path, body, params=params)
    return error.value.status, error.value.message
