"""Containers on a real engine, while the node's address goes and changes."""

import subprocess

from chaos.live.cluster import LiveCluster
from chaos.live.waiting import until
from tests.client.drivers.test_docker import shell, wait_driver
from tests.support.docker import IMAGE, running_engine
from tests.support.workloads import fetch

SERVE = "echo up > /local/index.html; exec httpd -f -p 80 -h /local"
ONE_RETRY = 'restart {\n attempts = 1\n interval = "1h"\n delay = "300ms"\n mode = "fail"\n}\n'


def ip(words):
    subprocess.run(["ip", *words.split()], check=True)


def group(name, mode):
    return f"""
        network {{
          mode = "{mode}"
          port "http" {{ to = 80 }}
        }}
        service {{
          name = "{name}"
          port = "http"
        }}
        task "beside" {{
          driver = "docker"
          config {{
            image = "{IMAGE}"
            args = ["sleep", "999"]
            init = true
          }}
        }}"""


def test_published_ports_follow_the_address_and_spend_no_attempt():
    with running_engine() as engine:
        for words in ("link add lan type bridge", "link set lan up", "addr add 192.0.2.1/24 dev lan"):
            ip(words)
        with LiveCluster(environ=engine.environ, client_config='network_interface = "lan"') as cluster:
            wait_driver(cluster, healthy=True)
            config = 'ports = ["http"]\ninit = true'
            jobs = {
                mode: shell(cluster, mode, SERVE, config, group=group(mode, mode), policy=ONE_RETRY)
                for mode in ("host", "bridge")
            }

            def served_at(address):
                for name in jobs:
                    until(f"{name} to be served at {address}", lambda name=name: answers(name, address))

            def answers(name, address):
                entries = cluster.api.get(f"/v1/service/{name}")
                return entries and entries[0]["Address"] == address and fetch(entries[0], "/") == "up\n"

            served_at("192.0.2.1")
            ids = [job.id for job in jobs.values()]
            ip("addr del 192.0.2.1/24 dev lan")
            until("the node to notice", lambda: "default is gone" in cluster.nodes[0].log())
            engine.docker("kill", engine.containers(ids[0])["t"]["Id"])
            until("a start on loopback", lambda: jobs["host"].events.count("Task started") == 2)
            ip("addr add 192.0.2.2/24 dev lan")
            served_at("192.0.2.2")
            assert sorted(alloc["ID"] for alloc in cluster.api.get("/v1/allocations")) == sorted(ids)
