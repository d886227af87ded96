from typing import NamedTuple

import orjson

NOWHERE = 'constraint {\n attribute = "${meta.site}"\n value = "ship"\n}'


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    def json(self):
        assert self.code == 0, self.err
        return orjson.loads(self.out)


def job_text(name="web", script="echo ahoy; exec sleep 3600", count=1, group="", update="", kind="service"):
    rollout = f'update {{\n min_healthy_time = "100ms"\n health_check = "task_states"\n {update}\n}}'
    return f"""job "{name}" {{
      type = "{kind}"
      group "g" {{
        count = {count}
        {rollout if kind == "service" else ""}
        {group}
        task "t" {{
          driver = "raw_exec"
          config {{
            command = "/bin/sh"
            args = ["-c", {orjson.dumps(script).decode()}]
          }}
          resources {{
            cpu = 20
            memory = 16
          }}
        }}
      }}
    }}"""


def service(name):
    return f"""network {{
      port "http" {{}}
    }}
    service {{
      name = "{name}"
      provider = "nomad"
      port = "http"
      tags = ["blue"]
    }}"""
