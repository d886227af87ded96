import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rpc.http.errors import ApiError
from rpc.http.filters import compile_filter

ROW = {
    "ID": "web-1",
    "ParentID": "",
    "Priority": 50,
    "Score": 0.5,
    "Stop": False,
    "Periodic": None,
    "Datacenters": ("dc1", "dc2"),
    "Meta": {"team": "edge", "a.b": "dotted", "a/b": "slashed"},
    "Groups": [{"Name": "g", "Count": 2}, {"Name": "h", "Count": 0}],
}


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ('ID == "web-1"', True),
        ("ID != `web-1`", False),
        ("Meta.team == edge", True),
        ('Meta["a.b"] == dotted', True),
        ('"/Meta/a~1b" == slashed', True),
        ("Priority == 50 and Score == 0.5 and Stop == false", True),
        ('Priority == "50"', True),
        ('ParentID == "" and Periodic is not nil', False),
        ("Periodic is nil and ParentID is empty and Meta is not empty", True),
        ('"dc2" in Datacenters and dc3 not in Datacenters', True),
        ('Datacenters contains "dc" or Meta not contains team', False),
        ('"eb" in ID', True),
        ('ID matches "^w.*-[[:digit:]]$"', True),
        ("ID not matches `\\d`", False),
        ("Groups.1.Name == h", True),
        ("Meta.absent == x", False),
        ("Meta.absent != x and Periodic.Spec is empty", True),
        ("Stop == true and Stop == true or Priority == 50", True),
        ("Stop == true and (Stop == true or Priority == 50)", False),
        ("not Stop == true and not not Priority == 50", True),
        ("any Groups as g { g.Count == 0 }", True),
        ("all Groups as g { g.Count == 0 }", False),
        ("any Groups as i, g { i == 1 and g.Name == h }", True),
        ("any Meta as k { k == team }", True),
        ("any Meta as _, v { v == edge }", True),
    ],
)
def test_an_expression_selects_or_not(expression, expected):
    assert compile_filter(expression)(ROW) is expected


@pytest.mark.parametrize(
    ("expression", "complaint"),
    [
        ("a b", "expected"),
        ("ID ==", "found the end"),
        ("ID == a)", "')'"),
        ("ID > 3", "unexpected text"),
        ('ID == "\\q"', "invalid escape"),
        ('ID matches "("', "invalid regular expression"),
        ("(" * 100 + "ID == a" + ")" * 100, "nests deeper"),
        ("ID == a or " * 500 + "ID == a", "longer than"),
        ("Nope == 1", 'no field "Nope"'),
        ("Priority == high", "not a number"),
        ("Stop is empty", "does not apply"),
        ("ID.x == 1", 'no part "x"'),
        ("any ID as x { x == 1 }", "not a list or a map"),
    ],
)
def test_a_bad_expression_is_named(expression, complaint):
    with pytest.raises(ApiError) as refusal:
        compile_filter(expression)(ROW)
    assert refusal.value.status == 400
    assert complaint in str(refusal.value)


def test_a_pattern_that_would_backtrack_for_ever_ends():
    assert not compile_filter('ID matches "^(a+)+$"')({"ID": "a" * 10_000 + "b"})


WORDS = (
    'ID Meta Groups Stop .team .0 [ ] "x" `(` "/Meta" "" 5 -1.5 == != in not contains matches is empty nil'
)
MORE_WORDS = "and or ( ) any all as , { } é"


@settings(max_examples=500, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(f"{WORDS} {MORE_WORDS}".split()), max_size=7))
def test_any_words_give_a_verdict_or_a_refusal(words):
    try:
        assert compile_filter(" ".join(words))(ROW) in (True, False)
    except ApiError as refusal:
        assert refusal.status == 400
