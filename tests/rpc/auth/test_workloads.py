import pytest

from fsm.records.acl import Policy, VariableAccess, Workload
from rpc.auth.policy import parse_rules
from rpc.auth.workloads import Reader

TILL = Reader("till", "g", "t", "a")
EVERYTHING = 'namespace "*" {\n variables {\n path "*" {\n capabilities = ["read"]\n}\n}\n}'


def granted(*workload):
    return VariableAccess((Policy("p", "", parse_rules(EVERYTHING), job=Workload(*workload)),))


@pytest.mark.parametrize(
    ("key", "by_default", "with_acls_off", "by_policy"),
    [
        ("nomad/jobs/till", True, True, True),
        ("sites/a/till", True, True, True),
        ("sites/a/till/g/t", True, True, True),
        ("sites/a/till/other", False, True, True),
        ("sites/a/alarm", False, True, True),
        ("sites/a", False, True, True),
        ("shared/licence", False, False, True),
        ("sites/b/till", False, False, False),
        ("sites/ab/till", False, False, False),
        ("sites//till", False, False, False),
        ("other sites/a/till", False, False, False),
    ],
)
def test_what_a_task_may_read(key, by_default, with_acls_off, by_policy):
    assert TILL.may_read(key, VariableAccess()) == by_default
    assert TILL.may_read(key, VariableAccess(whole_site=True)) == with_acls_off
    assert TILL.may_read(key, granted("default", "till")) == by_policy


@pytest.mark.parametrize("key", ["sites/a/till", "sites//till", "sites"])
def test_a_node_with_no_site_gets_no_sites_variable(key):
    assert not TILL._replace(site="").may_read(key, granted("default"))


@pytest.mark.parametrize(
    ("workload", "covers"),
    [
        (("default",), True),
        (("default", "till", "g", "t"), True),
        (("default", "till", "g", "other"), False),
        (("default", "till", "other"), False),
        (("default", "other"), False),
        (("other", "till"), False),
    ],
)
def test_a_policy_covers_only_its_own_tasks(workload, covers):
    assert TILL.may_read("shared/licence", granted(*workload)) == covers


def test_a_launched_job_has_its_parents_policies():
    assert TILL._replace(job_id="till/periodic-17").may_read("shared/licence", granted("default", "till"))
