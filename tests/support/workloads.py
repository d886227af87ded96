"""Small jobs on a live cluster, and what became of them."""

import urllib.request
from pathlib import Path

from chaos.live.waiting import until

ONE_TRY = 'restart {\n attempts = 0\n mode = "fail"\n}\nreschedule {\n attempts = 0\n unlimited = false\n}\n'
# On a loaded machine an agent's restart can outlast the test clusters' short heartbeats.
TOLERANT = 'disconnect {\n lost_after = "1h"\n replace = false\n}\n'


class Job:
    """One group "g" with a task "t". It outlasts a cut, unless `group` says what happens then."""

    def __init__(self, cluster, name, driver, config, *, task="", group="", kind="service", policy=ONE_TRY):
        self.cluster, self.name = cluster, name
        cluster.run_job(f"""
            job "{name}" {{
              type = "{kind}"
              group "g" {{
                {policy}
                {"" if "disconnect" in group else TOLERANT}
                {group}
                task "t" {{
                  driver = "{driver}"
                  config {{
                    {config}
                  }}
                  {task}
                }}
              }}
            }}""")
        self.id = until("an allocation", lambda: cluster.allocs(name))[0]["ID"]

    @property
    def alloc(self):
        return self.cluster.api.get(f"/v1/allocation/{self.id}")

    @property
    def state(self):
        return (self.alloc["TaskStates"] or {}).get("t") or {"Events": [], "Restarts": 0}

    @property
    def events(self):
        return "\n".join(f"{event['Type']}: {event['DisplayMessage']}" for event in self.state["Events"])

    @property
    def folder(self) -> Path:
        return self.cluster[self.alloc["NodeName"]].data_dir / "alloc" / self.id

    def wait(self, status):
        def reached():
            now = self.alloc["ClientStatus"]
            assert now == status or now not in ("failed", "complete"), self.events
            return now == status

        until(f"{self.name} to be {status}", reached)
        return self

    def wait_event(self, text):
        until(f"the event {text!r}", lambda: text in self.events)

    def output(self, stream="stdout"):
        return read(self.folder / f"alloc/logs/t.{stream}.0")

    def stop(self):
        self.cluster.api.delete(f"/v1/job/{self.name}")
        return self.wait("complete")


def read(path):
    return path.read_text() if path.exists() else ""


def put_variable(cluster, path, **items):
    return cluster.api.put(f"/v1/var/{path}", {"Items": items})


def fetch(service, path="/"):
    """From an entry of the catalog; empty while it does not answer."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://{service['Address']}:{service['Port']}{path}", timeout=5) as reply:
            return reply.read().decode()
    except OSError:
        return ""
