import contextlib
import fnmatch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobspec.errors import SpecError
from rpc.auth.grants import Grants, matches, merged
from rpc.auth.policy import parse_rules


def grants(*policies):
    return Grants(rules=merged(map(parse_rules, policies)))


@pytest.mark.parametrize(
    ("rule", "allowed", "refused"),
    [
        ('policy = "read"', "list-jobs read-job parse-job", "register-job read-logs read-fs node:read"),
        ('policy = "write"', "register-job purge-job alloc-exec read-fs", "alloc-node-exec management"),
        ('policy = "scale"', "scale-job read-job", "list-jobs parse-job register-job"),
        ('capabilities = ["submit-job"]', "register-job plan-job scale-job parse-job", "read-job"),
        ('capabilities = ["register-job"]', "register-job", "plan-job parse-job deregister-job"),
        ('capabilities = ["read-fs"]', "read-fs read-logs", "read-job"),
        ('policy = "write"\ncapabilities = ["deny"]', "none", "read-job register-job"),
    ],
)
def test_what_a_namespace_rule_grants(rule, allowed, refused):
    held = grants(f'namespace "default" {{\n{rule}\n}}')
    assert [needs for needs in f"{allowed} {refused}".split() if held.allow(needs)] == allowed.split()


def test_a_denial_in_any_policy_wins():
    held = grants('node { policy = "write" }\nagent { policy = "write" }', 'node { policy = "deny" }')
    assert (held.allow("node:read"), held.allow("agent:read")) == (False, True)


def test_the_closest_label_decides_alone():
    everywhere, closer = 'namespace "*" { policy = "write" }', 'namespace "def*" { policy = "read" }'
    assert grants(everywhere).allow("register-job")
    assert not grants(everywhere, closer).allow("register-job")
    assert grants(closer, 'namespace "default" { policy = "write" }').allow("register-job")
    assert not grants('namespace "prod" { policy = "write" }').allow("read-job")


def test_variables_go_by_path():
    held = grants("""namespace "default" {
        policy = "write"
        variables {
          path "app/*"     { capabilities = ["read"] }
          path "app/drop"  { capabilities = ["write"] }
          path "app/keys*" { capabilities = ["deny"] }
        }
    }""")
    asked = [(p, c) for p in ("app/a/b", "app/drop", "app/keys/1", "x") for c in ("list", "read", "write")]
    assert [each for each in asked if held.on_variable(*each)] == [
        ("app/a/b", "list"),
        ("app/a/b", "read"),
        ("app/drop", "write"),
    ]


def test_a_denied_namespace_hides_its_variables():
    reader = 'namespace "*" { variables { path "*" { capabilities = ["read"] } } }'
    assert grants(reader).on_variable("a", "read")
    assert not grants(reader, 'namespace "default" { policy = "deny" }').on_variable("a", "read")


def test_json_is_read_like_hcl():
    as_json = '{"namespace": {"default": {"policy": "read"}}, "node": [{"policy": "write"}]}'
    assert parse_rules(as_json) == parse_rules(
        'namespace "default" { policy = "read" }\nnode { policy = "write" }'
    )


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('nodes { policy = "read" }', 'did you mean "node"'),
        ('node { policy = "list" }', "the policy of node must be"),
        ('node { policy = ["read"] }', "the policy of node must be"),
        ('node = "read"', "must be a block"),
        ('namespace { policy = "read" }', "needs a label"),
        ('namespace "a" { polcy = "deny" }', 'unknown key "polcy"'),
        ('namespace "a" { capabilities = ["read-jobs"] }', 'did you mean "read-job"'),
        ('namespace "a" { capabilities = "deny" }', "a list of strings"),
        ('namespace "a" { variables { } }', "must hold path blocks"),
        ('namespace "a" { variables { path "/a" { } } }', "cannot start with a slash"),
    ],
)
def test_a_mistake_is_named(text, problem):
    with pytest.raises(SpecError, match=problem):
        parse_rules(text)


WORDS = """namespace node variables path policy capabilities = { } [ ] , "*" "deny" "read" 1 null true"""


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(WORDS.split()), max_size=14), st.sampled_from(["%s", 'namespace "a" { %s }']))
def test_no_text_makes_a_management_token_or_a_traceback(words, frame):
    with contextlib.suppress(SpecError):
        assert not grants(frame % " ".join(words)).allow("management")


@settings(max_examples=500, derandomize=True, deadline=None)
@given(st.text("ab*", max_size=6), st.text("ab", max_size=6))
def test_patterns_match_as_the_shell_does(pattern, name):
    assert matches(pattern, name) == fnmatch.fnmatchcase(name, pattern)
