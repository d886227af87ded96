"""Templates and health checks, on real servers and nodes."""

import base64
import sys

import orjson
import pytest

from chaos.live.cluster import LiveCluster
from chaos.live.waiting import until
from client.cipher import open_cipher
from client.state import files
from moorage.main import run
from tests.support.workloads import Job, put_variable, read

IDLE = "trap 'echo hup' HUP; echo started $WORD; while true; do sleep 0.05; done"


@pytest.fixture(scope="module")
def cluster():
    with LiveCluster() as cluster:
        yield cluster


def template(data, destination="local/out", more=""):
    text = orjson.dumps(data).decode()
    return f'template {{\n data = {text}\n destination = "{destination}"\n splay = "0s"\n{more}\n}}\n'


def word_of(path, before=""):
    return f'{before}{{{{ with nomadVar "{path}" }}}}{{{{ .word }}}}{{{{ end }}}}'


def shell(cluster, name, task, script=IDLE, **more):
    return Job(cluster, name, "raw_exec", f'command = "sh"\nargs = ["-c", "{script}"]', task=task, **more)


def wait_output(job, *lines):
    until(f"the output {lines}", lambda: job.output().splitlines() == list(lines))


def kept_variables(facts):
    body = facts.read_bytes()[len(files.pack(b"")) :]
    return open_cipher(facts.with_name("key"), None).decrypt(body)


def test_a_first_start_waits_for_its_variable_and_a_change_restarts_it(cluster):
    secret = template(word_of("nomad/jobs/env/g/t", "WORD="), "secrets/env", 'env = true\nperms = "0600"')
    job = shell(cluster, "env", secret)
    job.wait_event("Missing: nomadVar(nomad/jobs/env/g/t)")
    put_variable(cluster, "nomad/jobs/env/g/t", word="first-secret")
    wait_output(job, "started first-secret")
    assert (job.folder / "t/secrets/env").stat().st_mode & 0o777 == 0o600
    put_variable(cluster, "nomad/jobs/env/g/t", word="next-secret")
    wait_output(job, "started first-secret", "started next-secret")

    facts = cluster.nodes[0].data_dir / "client/facts"
    until("the node to keep it", lambda: b"next-secret" in kept_variables(facts))
    assert facts.stat().st_mode & 0o077 == (job.folder / "t/private").stat().st_mode & 0o077 == 0
    assert "secret" not in job.stop().events
    until("the node to forget it", lambda: b"next-secret" not in kept_variables(facts))


def test_consuls_keys_and_catalog_and_a_clock_that_restarts_nothing(cluster, tmp_path):
    def import_keys(word, *flags):
        export = [{"key": "app/word", "flags": 0, "value": base64.b64encode(word).decode()}]
        (file := tmp_path / "kv.json").write_bytes(orjson.dumps(export))
        assert run(["var", "import-consul", f"-address={cluster.servers[0].url}", *flags, str(file)]) == 0

    data = 'WORD={{ key "app/word" }}-{{ len nodes }}{{ range services }}{{ .Name }}{{ end }}\n'
    data += 'ID={{ sprig_uuidv4 }}{{ timestamp }}{{ sockaddr "GetPrivateIP" }}'
    import_keys(b"another's", "-job=another")
    job = shell(cluster, "kv", template(data, more="env = true"))
    job.wait_event("Missing: key(app/word)")
    import_keys(b"shared")
    wait_output(job, f"started shared-{len(cluster.nodes)}")
    import_keys(b"own", "-job=kv")
    wait_output(job, f"started shared-{len(cluster.nodes)}", f"started own-{len(cluster.nodes)}")
    job.stop()


def test_each_change_mode(cluster):
    data = word_of("nomad/jobs/modes")
    put_variable(cluster, "nomad/jobs/modes", word="1")
    job = shell(
        cluster,
        "modes",
        template(data, "local/signal", 'change_mode = "signal"\nchange_signal = "SIGHUP"')
        + template(data, "${NOMAD_ALLOC_DIR}/data/noop", 'change_mode = "noop"')
        + template(data, "local/once", "once = true"),
    )
    wait_output(job, "started")
    put_variable(cluster, "nomad/jobs/modes", word="2")
    wait_output(job, "started", "hup")
    assert [read(job.folder / name) for name in ("t/local/signal", "alloc/data/noop", "t/local/once")] == [
        *"221"
    ]
    job.stop()


def test_a_value_that_goes_leaves_the_last_rendering_and_one_that_cannot_arrive_fails_the_task(cluster):
    put_variable(cluster, "nomad/jobs/kept", word="WORD=good")
    job = shell(cluster, "kept", template(word_of("nomad/jobs/kept"), more="env = true"))
    wait_output(job, "started good")
    cluster.api.delete("/v1/var/nomad/jobs/kept")
    cluster.api.put(f"/v1/client/allocation/{job.id}/restart", {})
    wait_output(job, "started good", "started good")
    put_variable(cluster, "nomad/jobs/kept", word="no assignment")
    job.wait_event("is not KEY=value")
    until("the failure", lambda: cluster.allocs("kept", ClientStatus="failed"))
    cluster.api.delete("/v1/job/kept")


def test_a_successor_on_the_same_node_gets_the_variable_again(cluster):
    put_variable(cluster, "nomad/jobs/again", word="w")
    job = shell(cluster, "again", template(word_of("nomad/jobs/again")))
    alloc_id = job.wait("running").id
    for _ in range(5):
        cluster.api.put(f"/v1/allocation/{alloc_id}/stop")
        alloc_id = cluster.wait_running("again")[0]["ID"]
    cluster.api.delete("/v1/job/again")


@pytest.mark.parametrize(
    ("name", "files", "complaint"),
    [
        ("other", template(word_of("nomad/jobs/modes")), 'may not read "nomad/jobs/modes"'),
        ("sibling", template(word_of("nomad/jobs/sibling/g/u")), "may not read"),
        ("out", template("x", "../${NOMAD_GROUP_NAME}/x"), "leaves the task's folder"),
        ("source", 'template {\n source = "/none"\n destination = "local/x"\n}', "No such file"),
    ],
)
def test_what_is_not_the_tasks_own_fails_it(cluster, name, files, complaint):
    assert complaint in shell(cluster, name, files, kind="batch").wait("failed").events


def test_a_slash_in_a_jobs_id_does_not_open_the_variables_of_another_jobs_group(cluster):
    put_variable(cluster, "nomad/jobs/bank/vault", word="gold")
    job = shell(cluster, "bank/vault", template(word_of("nomad/jobs/bank/vault")), kind="batch")
    assert 'may not read "nomad/jobs/bank/vault"' in job.wait("failed").events


def test_a_link_that_the_task_made_is_not_followed(cluster, tmp_path):
    put_variable(cluster, "nomad/jobs/linked", word="1")
    script = f"rm -r local/d; ln -s {tmp_path} local/d; {IDLE}"
    job = shell(cluster, "linked", template(word_of("nomad/jobs/linked"), "local/d/out"), script)
    wait_output(job, "started")
    put_variable(cluster, "nomad/jobs/linked", word="2")
    job.wait_event("is not followed")
    assert not list(tmp_path.iterdir()) and job.state["Restarts"] == 0
    job.stop()


def test_checks_decide_what_service_lists_and_restart_what_stays_unhealthy(cluster):
    checked = """
        network {
          port "http" {}
        }
        service {
          name = "checked"
          port = "http"
          meta { owner = "${NOMAD_JOB_ID}" }
          check {
            type = "tcp"
            interval = "1s"
            timeout = "1s"
          }
          check {
            type = "http"
            path = "/ok"
            interval = "1s"
            timeout = "1s"
            check_restart {
              limit = 2
              grace = "0s"
            }
          }
        }"""
    script = f"cd local; touch ok; exec {sys.executable} -m http.server -b 127.0.0.1 $NOMAD_PORT_http"
    listing = (
        '{{ range service "checked" }}{{ .ServiceMeta.owner }}{{ end }}/{{ len (nomadService "checked") }}'
    )
    reader = shell(cluster, "reader", template(listing, more='change_mode = "noop"')).wait("running")
    out = reader.folder / "t/local/out"
    assert read(out) == "/0"
    policy = 'restart {\n attempts = 100\n interval = "1h"\n delay = "100ms"\n}'
    job = shell(cluster, "checked", "", script, group=checked, policy=policy)
    until("it to pass", lambda: read(out) == "checked/1")
    restarts = job.state["Restarts"]
    (job.folder / "t/local/ok").unlink()
    until("it to fail", lambda: read(out) == "/1")
    until("its restart", lambda: job.state["Restarts"] > restarts and read(out) == "checked/1")
    assert "unhealthy" in job.events
    job.stop()
    until("it to go", lambda: read(out) == "/0")
    reader.stop()


def test_a_task_whose_turn_comes_during_a_cut_has_its_values_already():
    first = """
        task "first" {
          driver = "raw_exec"
          lifecycle { hook = "prestart" }
          config {
            command = "sh"
            args = ["-c", "until [ -e local/go ]; do sleep 0.05; done"]
          }
        }"""
    with LiveCluster() as cluster:
        server, node = cluster.members
        put_variable(cluster, "nomad/jobs", word="ahead")
        job = shell(cluster, "late", template(word_of("nomad/jobs", "WORD="), more="env = true"), group=first)
        folder, facts = job.folder, node.data_dir / "client/facts"
        until("the node to keep it", lambda: facts.exists() and b"ahead" in kept_variables(facts))
        until("the first task's folder", (folder / "first/local").exists)
        server.kill()
        (folder / "first/local/go").touch()
        until("its start", lambda: read(folder / "alloc/logs/t.stdout.0") == "started ahead\n")


def test_a_new_agent_still_fills_in_services_from_a_templates_environment(cluster):
    service = 'service {\n name = "${WORD}"\n port = "80"\n}\n'
    job = shell(cluster, "named", template("WORD=harbour", more="env = true") + service).wait("running")
    until("the service", lambda: cluster.api.get("/v1/service/harbour"))
    (node,) = cluster.nodes
    node.restart()
    until(
        "the new agent",
        lambda: node.api.put(f"/v1/client/allocation/{job.id}/signal", {"Signal": "HUP"}) or 1,
    )
    job.wait_event("Signaling")
    assert [entry["ServiceName"] for entry in cluster.api.get("/v1/job/named/services")] == ["harbour"]
    job.stop()


def test_a_new_agent_acts_only_on_what_has_really_changed_and_needs_no_server():
    with LiveCluster() as cluster:
        server, node = cluster.members
        put_variable(cluster, "nomad/jobs", word="1")
        job = shell(cluster, "web", template(word_of("nomad/jobs", "WORD="), more="env = true"))
        wait_output(job, "started 1")
        out, log = job.folder / "t/local/out", job.folder / "alloc/logs/t.stdout.0"
        out.write_text("the task's own")
        node.kill()
        put_variable(cluster, "nomad/jobs", word="2")
        node.start()
        wait_output(job, "started 1", "started 2")

        server.kill()
        out.write_text("the task's own")
        node.restart()
        until(
            "the new agent",
            lambda: node.api.put(f"/v1/client/allocation/{job.id}/signal", {"Signal": "HUP"}) or 1,
        )
        until("the signal", lambda: read(log).endswith("started 2\nhup\n"))
        out.unlink()
        node.api.put(f"/v1/client/allocation/{job.id}/restart", {})
        until("the restart", lambda: read(log) == "started 1\nstarted 2\nhup\nstarted 2\n")
        assert read(out) == "WORD=2"
