"""The functions that templates have from consul-template and sprig."""

from datetime import UTC, datetime
from ipaddress import ip_interface

import pytest

from fsm.records.job import Group, Task, Template
from fsm.records.variable import EVERY_NODE, EVERY_SERVICE
from jobspec.template import ServiceEntry, Sources, parse, render
from jobspec.template.sockaddr import Interface
from scheduler.feasibility.agents import needs_newer_agent

WEB = [ServiceEntry("a", "web", "10.0.0.1", 1, ["x", "y"]), ServiceEntry("b", "web", "10.0.0.2", 2, ["y"])]
SOURCES = Sources(
    env={"node.unique.id": "i2"},
    variables={"all": {"app/a": "1", "app/b": "2", "app/db/c": "3"}, "job": {"app/b": "own"}, "task": None},
    services={
        "web": WEB,
        EVERY_SERVICE: WEB,
        EVERY_NODE: [ServiceEntry("", "", f"10.0.0.{n}", 0, (), f"i{n}", f"n{n}") for n in (1, 2)],
    },
    listable_paths=("all", "job", "task"),
    key_paths=("all", "job", "task"),
    interfaces=lambda: [
        Interface("lo", ip_interface("127.0.0.1/8"), ("up", "loopback")),
        Interface("br0", ip_interface("172.17.0.1/16")),
        Interface("eth0", ip_interface("192.168.5.9/24"), has_default_route=True),
    ],
    clock=lambda: datetime(2024, 3, 9, 17, 4, 5, 120000, UTC),
)
CASES = {
    "{{ range nomadVarList }}{{ . }}={{ .Path }} {{ end }}": "all=all job=job ",
    '{{ key "app/a" }} {{ key "/app/b" }} {{ keyOrDefault "no" "d" }} {{ keyExists "no" }}': "1 own d false",
    '{{ range ls "app" }}{{ .Key }}={{ .Value }} {{ end }}': "a=1 b=own ",
    '{{ tree "app/" | explode | toYAML }}': "a: '1'\nb: own\ndb:\n  c: '3'",
    "{{ range services }}{{ .Name }}{{ .Tags }}{{ end }}": "web[x y]",
    '{{ range $tag, $all := service "web" | byTag }}{{ $tag }}{{ len $all }}{{ end }}': "x1y2",
    "{{ with node }}{{ .Node.Address }}{{ end }} {{ range nodes }}{{ .Node }}{{ end }}": "10.0.0.2 n1n2",
    '{{ define "t" }}<{{ . }}>{{ end }}a{{ executeTemplate "t" "b" | toUpper }}c': "a<B>c",
    '{{ scratch.Set "a" 1 }}{{ scratch.SetX "a" 2 }}{{ scratch.Get "a" }}': "1",
    '{{ scratch.MapSet "m" "b" 1 }}{{ scratch.MapSet "m" "a" 2 }}{{ scratch.MapValues "m" }}': "[2 1]",
    '{{ timestamp }} {{ timestamp "unix" }}': "2024-03-09T17:04:05Z 1710003845",
    '{{ timestamp "Mon Jan _2 3:04:05.999PM -0700" }}': "Sat Mar  9 5:04:05.12PM +0000",
    '{{ sockaddr "GetPrivateIP" }}': "192.168.5.9",
    '{{ sockaddr `GetAllInterfaces | include "network" "172.16.0.0/12" | attr "name"` }}': "br0",
    '{{ (parseYAML "a: [1, 2.5]").a }} {{ parseTOML "a = 1" | toTOML }}': "[1 2.5] a = 1",
    '{{ sprig_list 2 1 2 | sprig_uniq | sprig_sortAlpha | sprig_join "-" }}': "1-2",
    '{{ sprig_dict "a" (sprig_add 1 "2") | sprig_toJson }}{{ "a" | sprig_nindent 1 }}': '{"a":3}\n a',
    "{{ sprig_randAlphaNum 12 | len }} {{ sprig_uuidv4 | len }}": "12 36",
}


def runs_on_level_1(text):
    return not needs_newer_agent(Group("g", (Task("t", "docker", templates=(template(text),)),)), 1)


def template(text):
    return Template("out", embedded_tmpl=text)


@pytest.mark.parametrize(("text", "output"), CASES.items())
def test_output(text, output):
    assert render(parse(text), SOURCES).text == output
    assert not runs_on_level_1(text)


def test_what_only_looks_like_a_new_function_runs_on_an_old_node():
    assert runs_on_level_1('key {{/* key }} */}}{{ $key := env "}} key" }}{{ $key.ls | add 1e3 }} it\'s key')


def test_slice_counts_bytes():
    assert render(parse('{{ slice "héllo" 0 3 }}'), SOURCES).text == "hé"


def test_a_key_that_is_missing_is_waited_for():
    rendered = render(parse('{{ key "no" }}'), SOURCES)
    assert (rendered.text, rendered.missing_keys, rendered.variables) == (None, ("no",), SOURCES.key_paths)


def test_a_default_is_not_used_before_the_keys_are_known():
    assert render(parse('{{ keyOrDefault "a" "d" }}'), SOURCES._replace(variables={})).text is None
