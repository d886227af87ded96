import msgspec
import pytest

from fsm.records.base import HOUR, SECOND
from fsm.records.job import Disconnect, Job, Port
from fsm.records.levels import downgrade
from jobspec import schema
from jobspec.admission.support import REFUSED, WITHOUT_EFFECT
from jobspec.admit import admit, to_json
from jobspec.errors import SpecError
from jobspec.parse import parse_job
from jobspec.shapes import Kind
from tests.jobspec.samples import RICH_JOB, admitted, job_file

PORT = 'network { port "http" {} }'


def group_of(**parts):
    return admitted(**parts)[0].task_groups[0]


def docker(config: str = "") -> str:
    return f'driver = "docker"; config {{ image = "a"; {config} }}'


def test_port_map_publishes_a_port_of_the_group():
    group = group_of(group=PORT, driver=docker("port_map { http = 80 }"))
    assert (group.networks[0].dynamic_ports, group.tasks[0].config["ports"]) == (
        (Port("http", to=80),),
        ["http"],
    )


def check(body: str) -> str:
    return f'{PORT}; service {{ port = "http"; check {{ interval = "1s"; timeout = "1s"; {body} }} }}'


@pytest.mark.parametrize(
    ("job_type", "restarts", "reschedules", "deploys", "migrates"),
    [
        ("service", 2, (0, True), True, True),
        ("batch", 3, (1, False), False, False),
        ("system", 2, None, True, False),
        ("sysbatch", 3, None, False, False),
    ],
)
def test_defaults_by_type(job_type, restarts, reschedules, deploys, migrates):
    job, warnings = admitted(job=f'type = "{job_type}"')
    group = job.task_groups[0]
    policy = group.reschedule_policy
    assert group.tasks[0].restart_policy.attempts == restarts
    assert (policy and (policy.attempts, policy.unlimited)) == reschedules
    assert (bool(group.update), bool(group.migrate), warnings) == (deploys, migrates, [])
    assert admit(to_json(job)) == (job, [])


def test_settings_are_inherited_key_by_key():
    group = group_of(
        job='update { canary = 2; max_parallel = 5 }; reschedule { delay = "7s" };'
        "migrate { max_parallel = 4 }",
        group='update { max_parallel = 3 }; restart { delay = "1s" }',
        task="restart { attempts = 0 }",
    )
    assert (group.update.canary, group.update.max_parallel, group.migrate.max_parallel) == (2, 3, 4)
    assert group.reschedule_policy.delay_ns == 7 * SECOND
    assert (group.tasks[0].restart_policy.attempts, group.tasks[0].restart_policy.delay_ns) == (0, SECOND)


def test_no_deployment_survives_being_read_back():
    job, _ = admitted(job="update { max_parallel = 0 }")
    assert job.task_groups[0].update is None
    assert admit(to_json(job))[0] == job


def test_a_job_read_back_from_the_api_is_the_same_job():
    job, warnings = admit(parse_job(RICH_JOB, "j.hcl"))
    set_by_servers = {
        "Version": 3,
        "Status": "running",
        "Stable": True,
        "SubmitTime": 2**60,
        "ModifyIndex": 9,
    }
    set_by_servers["Update"] = {
        "Stagger": 30 * SECOND,
        "MaxParallel": 1,
        "HealthCheck": "",
        "HealthyDeadline": 0,
    }
    assert warnings == []
    assert admit(to_json(job) | set_by_servers) == (job, [])
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(job), type=Job) == job


def test_the_callers_json_is_left_alone():
    raw = parse_job(RICH_JOB, "j.hcl")
    admit(raw)
    assert raw == parse_job(RICH_JOB, "j.hcl")


@pytest.mark.parametrize(
    ("line", "disconnect", "new_name"),
    [
        ('max_client_disconnect = "1h"', Disconnect(lost_after_ns=HOUR), "lost_after"),
        (
            'stop_after_client_disconnect = "1h"',
            Disconnect(stop_on_client_after_ns=HOUR),
            "stop_on_client_after",
        ),
        ("prevent_reschedule_on_lost = true", Disconnect(replace=False), "replace = false"),
    ],
)
def test_legacy_disconnect_fields_are_honoured(line, disconnect, new_name):
    job, [warning] = admitted(group=line)
    assert job.task_groups[0].disconnect == disconnect
    assert new_name in warning


def test_best_score_alone_differs_from_no_block_also_when_read_back():
    job, warnings = admitted(group='disconnect { reconcile = "best_score"; replace = true }')
    assert job.task_groups[0].disconnect != Disconnect() and warnings == []
    assert admit(to_json(job)) == (job, [])
    assert downgrade(job, 1) == admitted()[0]


@pytest.mark.parametrize("job_type", ["service", "batch", "system", "sysbatch"])
def test_every_type_can_be_fenced(job_type):
    group = group_of(job=f'type = "{job_type}"', group='disconnect { stop_on_client_after = "30s" }')
    assert group.fence_ns(0) == 30 * SECOND


def test_a_tasks_old_network_becomes_the_groups():
    group = group_of(driver=docker("port_map { db = 5432 }"), task='resources { network { port "db" {} } }')
    assert group.networks[0].dynamic_ports == (Port("db", to=5432),)
    assert group.tasks[0].config == {"image": "a", "ports": ["db"]}


def test_a_second_network_adds_its_ports_to_the_first():
    job, [warning] = admitted(group=f'{PORT}; network {{ mode = "none"; port "db" {{ static = 5432 }} }}')
    [network] = job.task_groups[0].networks
    assert (network.mode, network.dynamic_ports) == ("host", (Port("http"),))
    assert network.reserved_ports == (Port("db", value=5432),)
    assert "one network" in warning


def test_driver_config_has_one_form():
    given = 'tty = "true"; args = [1]; labels { a = 1 }; mounts = [{target = "/a"}]; mount { target = "/b" }'
    assert group_of(driver=docker(given)).tasks[0].config == {
        "image": "a",
        "tty": True,
        "args": ["1"],
        "labels": {"a": "1"},
        "mount": [{"target": "/a"}, {"target": "/b"}],
    }


def test_services_get_names_and_hand_check_restart_down():
    group = group_of(group=check('type = "tcp"').replace("check {", "check_restart { limit = 2 }; check {"))
    assert (group.services[0].name, group.services[0].checks[0].check_restart.limit) == ("j-g", 2)


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"group": 'disconnect { stop_on_client_after = "5s" }'}, "under 10s"),
        (
            {"group": 'disconnect { stop_on_client_after = "1m" }; update { canary = 1 }'},
            "canary runs beside",
        ),
        ({"job": 'update { stagger = "1m" }'}, "stagger has no effect"),
        ({"group": "service {}"}, "built-in catalog"),
        ({"group": 'service { provider = "consul" }'}, "built-in catalog"),
        ({"group": "network { mbits = 10 }"}, 'group "g", network: mbits has no effect'),
        ({"job": "all_at_once = true"}, "all_at_once has no effect"),
        ({"task": 'lifecycle { hook = "prestart" }'}, "no main task"),
        ({"group": 'service { provider = "nomad"; task = "gone" }'}, 'no task "gone"'),
        ({"driver": docker('logging { type = "journald" }')}, "logging has no effect"),
        ({"group": PORT, "driver": docker('ports = ["http"]; port_map { http = 80 }')}, "port_map has no"),
        (
            {
                "group": f'network {{ mode = "bridge" }}; task "main" {{ {docker()} }}',
                "task": 'lifecycle { hook = "prestart" }',
            },
            "raw_exec uses the host's network",
        ),
    ],
)
def test_warning(parts, words):
    [warning] = admitted(**parts)[1]
    assert words in warning


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"job": 'type = "servce"'}, 'did you mean "service"'),
        ({"job": 'id = "a b"'}, "cannot hold"),
        ({"job": 'namespace = "o ps"'}, "a namespace takes"),
        ({"job": "parameterized {}"}, "needs a batch or sysbatch job"),
        ({"job": 'type = "batch"; update { canary = 1 }'}, "cannot have an update block"),
        ({"job": 'type = "system"', "group": "count = 2"}, "one copy on each node"),
        ({"job": 'constraint { attribute = "a"; regexp = "(?=a)" }'}, "not a valid regular expression"),
        ({"job": 'constraint { attribute = "a"; version = "new" }'}, "not a version constraint"),
        ({"job": 'constraint { attribute = "a"; semver = "~> 1.2" }'}, "not a semver constraint"),
        ({"job": 'constraint { attribute = "a"; operator = "regex"; value = "b" }'}, 'did you mean "regexp"'),
        (
            {"job": 'spread { attribute = "a"; target "x" { percent = 60 }; target "y" { percent = 60 } }'},
            "120",
        ),
        ({"job": "update { auto_promote = true }"}, "needs a canary"),
        ({"job": 'update { health_check = "by hand" }'}, "health_check must be"),
        ({"group": "count = 50001"}, "from 0 to 50,000"),
        ({"group": "count = 9; scaling { min = 1; max = 5 }"}, "outside scaling"),
        ({"group": 'disconnect { stop_on_client_after = "999ms" }'}, "at least 1s"),
        ({"group": 'disconnect { stop_on_client_after = "1m"; lost_after = "1h" }'}, "used together"),
        ({"group": 'max_client_disconnect = "1h"; stop_after_client_disconnect = "1m"'}, "used together"),
        ({"group": 'max_client_disconnect = "1h"; disconnect { lost_after = "2h" }'}, "contradicts"),
        ({"group": 'disconnect { reconcile = "best" }'}, '"best_score"'),
        ({"group": 'restart { attempts = 10; interval = "1m" }'}, "do not fit"),
        ({"group": 'reschedule { attempts = 3; interval = "1h" }'}, "unlimited = false"),
        ({"group": 'network { port "a" { static = 80 }; port "b" { static = 80 } }'}, "static port"),
        ({"group": 'network { mode = "bridge" }'}, "for containers"),
        ({"group": f'{PORT}; service {{ port = "htp" }}'}, 'did you mean "http"'),
        ({"group": "service { connect { sidecar_service {} } }"}, "Consul Connect"),
        ({"group": check('type = "script"')}, "script checks"),
        ({"group": check('type = "grpc"')}, "grpc checks"),
        ({"group": check('type = "http"; path = "http://elsewhere/"')}, "no host"),
        ({"group": 'volume "v" { type = "csi"; source = "s" }'}, "CSI"),
        ({"task": 'lifecycle { hook = "prestart"; sidecar = true }'}, "needs a main task"),
        ({"group": PORT, "driver": docker("port_map { htp = 80 }")}, 'fails for "htp"'),
        ({"task": "resources { cpu = 100; cores = 1 }"}, "either cpu or cores"),
        ({"driver": 'driver = "java"; config { args = [] }'}, "jar_path or class"),
        ({"driver": 'driver = "exec"; config { command = "a"; cap_add = ["chwon"] }'}, '"chwon"'),
        ({"group": check('type = "tcp"; task = "gone"')}, 'no task "gone"'),
        ({"task": 'resources { device "gpu" {} }'}, "devices"),
        ({"task": 'kill_signal = "SIGTRM"'}, 'did you mean "SIGTERM"'),
        ({"task": 'volume_mount { volume = "v"; destination = "/v" }'}, "no such volume"),
        ({"task": 'template { data = "x"; destination = "../../x" }'}, "leaves the task's folder"),
        ({"task": 'template { data = "x"; destination = "../other/local/x" }'}, "leaves the task's folder"),
        ({"task": 'template { source = "${NOMAD_ALLOC_DIR}/../../x"; destination = "x" }'}, "leaves the"),
        ({"task": 'template { data = "{{secret `a`}}"; destination = "x" }'}, '"secret" is not supported'),
        ({"task": 'template { data = "{{if 1}}"; destination = "x" }'}, "has no end"),
        ({"task": 'artifact { source = "https://a/b"; destination = "a/../../.." }'}, "leaves the"),
        ({"task": 'artifact { source = "hg::https://a/b" }'}, "must begin with http"),
        ({"task": 'artifact { source = "git::https://a/b?ref=-x" }'}, "is not a branch"),
        ({"driver": 'driver = "qemu"'}, 'the "qemu" driver is not supported'),
        ({"driver": 'driver = "raw_exec"'}, "command is required"),
        ({"driver": docker('comand = "a"')}, 'did you mean "command"'),
        ({"driver": docker('isolation = "hyperv"')}, "isolation is not supported"),
        ({"driver": docker('args = "a"')}, "args must be a list of strings"),
        ({"driver": docker('ports = ["db"]')}, 'no port "db"'),
    ],
)
def test_refusal(parts, words):
    with pytest.raises(SpecError) as raised:
        admitted(**parts)
    assert words in str(raised.value)


def test_refusals_come_all_at_once_each_with_its_place():
    with pytest.raises(SpecError) as raised:
        admitted(job='periodic { cron = "@daily" }', group="count = -1", task="vault {}")
    places = sorted(problem.partition(": ")[0] for problem in raised.value.problems)
    assert places == ['group "g"', 'group "g", task "t"', "job"]


@pytest.mark.parametrize(
    ("group", "words"),
    [
        ({"Count": "3"}, "Count must be a whole number"),
        ({"Count": True}, "Count must be a whole number"),
        ({"Count": 2**64}, "Count must be a whole number"),
        ({"Cuont": 3}, 'did you mean "Count"'),
        ({"Tasks": [None]}, "Tasks must be a list of objects"),
        ({"Meta": {"a": "\ud800"}}, "valid Unicode"),
        ({"Meta": {"a": "x" * 5_000_000}}, "too large"),
        ({"Name": "x" * 129}, "128 characters"),
        ({"Disconnect": {"StopAfter": SECOND}}, '"StopOnClientAfter"'),
        ({"Disconnect": {"LostAfter": 2**63 - 1}}, "100 years"),
    ],
)
def test_bad_json(group, words):
    raw = parse_job(job_file(), "j.hcl")
    raw["TaskGroups"][0] |= group
    with pytest.raises(SpecError, match=words):
        admit(raw)


# Read on the way to the record, under another name or in another block.
FOLDED = {
    "job": {"Namespace", "Update", "Reschedule", "Migrate"},
    "group": {"MaxClientDisconnect", "StopAfterClientDisconnect", "PreventRescheduleOnLost"},
    "scaling": {"Type"},
    "service": {"CheckRestart"},
    "task": {"Identity"},
    "resources": {"Networks"},
    "logs": {"Enabled"},
}


def dropped_in_silence(record: msgspec.inspect.Type, shape) -> list[str]:
    while not isinstance(record, msgspec.inspect.StructType):
        inner = getattr(record, "item_type", None) or getattr(record, "value_type", None)
        record = inner or record.types[0]
    kept = {field.encode_name: field.type for field in record.fields}
    dropped = []
    for key, field in shape.fields.items():
        is_reported = (shape.name, key) in REFUSED | WITHOUT_EFFECT
        if key in kept:
            dropped += dropped_in_silence(kept[key], field.shape) if field.shape else []
        elif not (is_reported or field.kind is Kind.SERVER_SET or key in FOLDED.get(shape.name, ())):
            dropped.append(f"{shape.name}.{key}")
    return dropped


def test_every_field_of_the_schema_works_warns_or_is_refused():
    assert dropped_in_silence(msgspec.inspect.type_info(Job), schema.JOB) == []
