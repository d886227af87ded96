"""Dispatching and forcing, as a user does."""

import pytest

from chaos.live.waiting import until
from jobspec.admit import admit
from jobspec.errors import SpecError
from tests.rpc.api.jobs import job_json, refusal, source

PARAMETERIZED = 'type = "batch"\nparameterized {\n payload = "required"\n meta_required = ["shop"]\n}'
PERIODIC = 'type = "batch"\nperiodic {\n crons = ["@yearly"]\n time_zone = "Europe/Berlin"\n}'
READS = """dispatch_payload {
  file = "in"
}
template {
  destination = "local/word"
  data = "{{ with nomadVar \\"nomad/jobs/label\\" }}{{ .word }}{{ end }}"
}"""


def test_a_dispatch_runs_once_with_its_payload_its_meta_and_its_parents_variables(small_cluster, tmp_path):
    cluster, out, payload = small_cluster, tmp_path / "out", tmp_path / "payload"
    payload.write_text("rope")
    cluster.api.put("/v1/var/nomad/jobs/label", {"Items": {"word": "ahoy"}})
    script = f"echo $NOMAD_JOB_PARENT_ID $NOMAD_META_shop $(cat local/in) $(cat local/word) >> {out}"
    assert not cluster.run_job(source("label", job=PARAMETERIZED, group="", task=READS, script=script))[
        "EvalID"
    ]
    again = (
        "job",
        "dispatch",
        "-detach",
        "-idempotency-token=once",
        "-meta",
        "shop=17",
        "label",
        str(payload),
    )
    first, second = (cluster.cli(*again).stdout.splitlines()[0] for _ in range(2))
    assert first == second
    until("the child to end", lambda: cluster.api.get("/v1/job/label/summary")["Children"]["Dead"])
    assert out.read_text() == "label 17 rope ahoy\n"
    assert first.split()[-1] in cluster.cli("job", "status", "label").stdout
    for body, problem in (
        ({"Meta": {"shop": "1"}}, "payload is required"),
        ({"Payload": "eA=="}, 'requires these meta keys: "shop"'),
        ({"Payload": "eA==", "Meta": {"shop": "1", "x": ""}}, 'does not allow these meta keys: "x"'),
        ({"Payload": "!"}, "base64"),
    ):
        assert problem in refusal(cluster.api, "PUT", "/v1/job/label/dispatch", body)[1]


def test_a_periodic_job_is_forced_outlasts_collection_and_keeps_its_kind(small_cluster, tmp_path):
    cluster = small_cluster
    (file := tmp_path / "yearly.hcl").write_text(source("yearly", job=PERIODIC, group="", script="true"))
    assert "next periodic launch would be at" in cluster.cli("job", "plan", str(file)).stdout
    assert "next launch time" in cluster.cli("job", "run", str(file)).stdout
    assert "Next Launch" in cluster.cli("job", "status", "yearly").stdout
    cluster.cli("job", "periodic", "force", "yearly")
    until("the child to end", lambda: cluster.api.get("/v1/job/yearly/summary")["Children"]["Dead"])
    cluster.api.put("/v1/system/gc")
    assert [job["ID"] for job in cluster.api.get("/v1/jobs", prefix="yearly")] == ["yearly"]
    cluster.api.put("/v1/jobs", {"Job": cluster.api.get("/v1/job/yearly")})
    assert cluster.api.get("/v1/job/yearly")["Version"] == 0
    plain = {"Job": job_json("yearly", job='type = "batch"', group="")}
    assert "whether a job is periodic" in refusal(cluster.api, "PUT", "/v1/jobs", plain)[1]


@pytest.mark.parametrize(
    ("job", "problem"),
    [
        (PERIODIC.replace("batch", "service"), "needs a batch or sysbatch job"),
        (PERIODIC.replace("Berlin", "Berlinn"), "Europe/Berlin"),
        (PERIODIC.replace("@yearly", "yearly"), "is not a cron expression"),
        (PARAMETERIZED.replace('"required"', '"needed"'), "payload must be"),
    ],
)
def test_a_bad_block_is_refused(job, problem):
    with pytest.raises(SpecError, match=problem):
        admit(job_json(job=job, group=""))
