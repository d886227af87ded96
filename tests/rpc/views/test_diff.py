from jobspec.admit import admit, to_json
from rpc.views.diff import annotate, job_diff
from tests.rpc.api.jobs import job_json


def job(**options):
    return to_json(admit(job_json(**options))[0])


def changes(diff, path=()):
    """Each changed field, by its path."""
    for field in diff["Fields"] or ():
        if field["Type"] != "None":
            yield "/".join((*path, field["Name"])), field["Old"], field["New"]
    for key in ("Objects", "TaskGroups", "Tasks"):
        for part in diff.get(key) or ():
            yield from changes(part, (*path, part["Name"]))


def test_the_same_job_has_no_differences():
    diff = job_diff(job(), job())
    assert (diff["Type"], diff["TaskGroups"][0]["Tasks"][0]["Type"]) == ("None", "None")
    assert list(changes(diff)) == []


def test_a_new_job_is_added_at_every_level():
    diff = job_diff(None, job())
    group = diff["TaskGroups"][0]
    assert diff["Type"] == group["Type"] == group["Tasks"][0]["Type"] == "Added"
    assert ("g/t/Config/args[0]", "", "-c") in changes(diff)


def test_fields_maps_lists_and_blocks_take_nomad_s_names():
    def service(tag):
        return f'service {{\n name = "s"\n provider = "nomad"\n tags = ["kept", "{tag}"]\n}}'

    constraint = 'constraint {\n attribute = "${meta.a}"\n value = "b"\n}'
    old = job(script="a", job=f'meta {{ k = "1" }}\n{constraint}', group=service("x"), task='env { A = "1" }')
    new = job(script="b", job='meta { k = "2" }', group=service("y"), task='env { B = "1" }', count=3)
    assert list(changes(job_diff(old, new))) == [
        ("Meta[k]", "1", "2"),
        ("Constraint/LTarget", "${meta.a}", ""),
        ("Constraint/Operand", "=", ""),
        ("Constraint/RTarget", "b", ""),
        ("g/Count", "1", "3"),
        ("g/Service/Tags/Tags", "x", ""),
        ("g/Service/Tags/Tags", "", "y"),
        ("g/t/Env[A]", "1", ""),
        ("g/t/Env[B]", "", "1"),
        ("g/t/Config/args[1]", "a", "b"),
    ]


def test_annotations_say_what_each_change_forces():
    diff = job_diff(job(count=3), job(count=1, cpu=30))
    annotate(diff, {"g": {"destroy": 2, "create/destroy update": 1, "ignore": 0}}, {("g", "t")})
    group = diff["TaskGroups"][0]
    assert group["Updates"] == {"destroy": 2, "create/destroy update": 1}
    assert group["Fields"][0]["Annotations"] == ["forces destroy"]
    assert group["Tasks"][0]["Annotations"] == ["forces create/destroy update"]
