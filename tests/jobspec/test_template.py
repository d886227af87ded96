import pytest

from jobspec.errors import SpecError
from jobspec.template import ServiceEntry, Sources, parse, parse_env, render

SOURCES = Sources(
    env={"HOME": "/h", "attr.cpu.arch": "arm64"},
    variables={"v": {"user": "ann", "next": "w"}, "gone": None},
    services={
        "db": [ServiceEntry("b", "db", "10.0.0.2", 2, ["new"]), ServiceEntry("a", "db", "10.0.0.1", 1)],
        "none": [],
    },
)


def rendered(text: str, **options):
    return render(parse(text), SOURCES, **options)


@pytest.mark.parametrize(
    ("text", "output"),
    [
        ('{{ env "attr.cpu.arch" }}{{ env "NO" }} {{ envOrDefault "NO" "d" }}', "arm64 d"),
        (
            '{{ with nomadVar "v" }}{{.user}} {{.user.Value}} {{.absent}}{{.Keys}}{{ end }}',
            "ann ann [next user]",
        ),
        ('{{ range $k, $v := nomadVar "v" }}{{ $k }}={{ $v }};{{ end }}', "next=w;user=ann;"),
        ('{{ nomadVarExists "v" }} {{ nomadVarExists "gone" }}', "true false"),
        ('{{ range nomadService "db" }}{{ .Address }}:{{ .Port }} {{ end }}', "10.0.0.1:1 10.0.0.2:2 "),
        ('{{ with service "new.db" }}{{ (index . 0).Port }}{{ end }}', "2"),
        (
            '{{ len (nomadService 1 "key" "db") }} {{ range service "none" }}x{{ else }}none{{ end }}',
            "1 none",
        ),
        ("a  {{- /* c */ -}}  b {{- 3 -}} {{-3}}", "ab3-3"),
        ("{{ if 0 }}a{{ else if eq 1 2 1 }}b{{ end }}{{ with 0 }}a{{ else with 2 }}{{ . }}{{ end }}", "b2"),
        ("{{ $x := 1 }}{{ if true }}{{ $x = 2 }}{{ $x := 3 }}{{ end }}{{ $x }}", "2"),
        (
            "{{ range 9 }}{{if eq . 1}}{{continue}}{{else if gt . 2}}{{break}}{{end}}{{ . }}{{ end }}",
            "02",
        ),
        ('{{ define "t" }}<{{ . }}>{{ end }}{{ template "t" 1 }}', "<1>"),
        ('{{ or 0 "x" (divide 0 1) }} {{ and 1 0 }} {{ print 1 2 "a" }} {{ . }}', "x 0 1 2a <no value>"),
        (
            "{{ 5 | subtract 2 }} {{ -7 | divide 2 }} {{ -7 | modulo 2 }} {{ 1e6 }} {{ 010 }} {{ 'a' }}",
            "3 -3 -1 1e+06 8 97",
        ),
        ('{{ " a,b " | split "," | join "-" | toUpper | regexReplaceAll "(A)" "${1}x" }}', "Ax-B"),
        (r'{{ printf "%03d|%-2s|%q" 7 "a" "é\n" }} {{ `\n` }}', '007|a |"é\\n" \\n'),
        (r'{{ parseJSON "{\"b\": [1, null], \"a\": \"<\"}" | toJSON }}', r'{"a":"\u003c","b":[1,null]}'),
    ],
)
def test_output(text, output):
    assert rendered(text).text == output


def test_other_delimiters():
    assert render(parse('{{ a }} [[ env "HOME" ]]', "[[", "]]"), SOURCES).text == "{{ a }} /h"


def test_it_says_what_it_read_and_what_it_waits_for():
    result = rendered(
        '{{ with nomadVar "v" }}{{ nomadVar .next }}{{ end }}{{ service "db" }}{{ service "web" }}'
    )
    assert result == (None, ("v", "w"), ("db", "web"), ("w",), ("web",), (), False)


def test_a_variable_that_does_not_exist_is_waited_for():
    assert rendered('{{ nomadVar "gone" }}').unknown_variables == ("gone",)


def test_a_failure_for_want_of_data_is_only_a_wait():
    assert rendered('{{ index (service "web") 0 }}').unknown_services == ("web",)
    with pytest.raises(SpecError, match="nothing at"):
        rendered('{{ index (service "none") 0 }}')


def test_missing_keys_can_be_errors():
    with pytest.raises(SpecError, match='did you mean "user"'):
        rendered('{{ (nomadVar "v").usr }}', error_on_missing_key=True)


@pytest.mark.parametrize("function", ["parseInt", "parseFloat", "parseBool", "parseJSON", "base64Decode"])
@pytest.mark.parametrize("value", ["ann", "ann's", 'ann\'s "own"'])
def test_errors_do_not_quote_a_variables_value(function, value):
    with pytest.raises(SpecError) as raised:
        render(parse(f'{{{{ (nomadVar "v").k | {function} }}}}'), Sources(variables={"v": {"k": value}}))
    assert "ann" not in str(raised.value)


def test_base64_carries_bytes_that_are_not_text():
    text = rendered(
        '{{ $key := base64Decode "/u3+\\n7QA=" }}{{ $key }} {{ len $key }} {{ base64Encode $key }}'
    ).text
    assert text.encode(errors="surrogateescape") == b"\xfe\xed\xfe\xed\0 5 /u3+7QA="


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            'a\n{{ secret "x" }}',
            'template:2:4: the template function "secret" is not supported: it reads Vault',
        ),
        ("".join(f"{{{{ f{n} }}}}" for n in range(30)), "30 problems"),
        ("{{ toUper 1 }}", 'did you mean "toUpper"'),
        ("{{ env }}", "env takes 1 argument, not 0"),
        ("{{ if 1 }}", "has no end"),
        ("{{ end }}", "belongs to nothing"),
        ("{{ 1", "never closed"),
        ("{{ if 1 }}{{ $x := 1 }}{{ end }}{{ $x }}", "not declared"),
        ("{{ break }}", "outside any range"),
        ("{{ 1 2 }}", "only a function"),
        ("{{ " + "(" * 500, "never closed"),
        ("{{ if 1 }}" * 500, "nested deeper"),
    ],
)
def test_refused_before_it_runs(text, words):
    with pytest.raises(SpecError) as raised:
        parse(text)
    assert words in str(raised.value)


@pytest.mark.parametrize(
    "text",
    [
        "{{ range 999999999 }}{{ end }}",
        "{{ range 9999 }}" + "x" * 1000 + "{{ end }}",
        '{{ $x := "x" }}{{ range 99 }}{{ $x = print $x $x }}{{ end }}',
        "{{ $x := 9 }}{{ range 99 }}{{ $x = multiply $x $x }}{{ end }}",
        '{{ define "t" }}{{ template "t" }}{{ end }}{{ template "t" }}',
        '{{ define "t" }}{{ executeTemplate "t" }}{{ end }}{{ executeTemplate "t" }}',
        "{{ sprig_until 999999999 }}",
        '{{ sprig_repeat 999999999 "x" }}',
    ],
)
def test_runaway_templates_are_stopped(text):
    with pytest.raises(SpecError, match=r"limit|out of range|deeper"):
        rendered(text)


def test_env_files():
    text = "# comment\n\nA=1\nexport B = two words # note\nC=\"x\\n#\"\nD='\\n'\nE=\nF=a=b\r\n"
    assert parse_env(text) == {"A": "1", "B": "two words", "C": "x\n#", "D": "\\n", "E": "", "F": "a=b"}


@pytest.mark.parametrize("line", ["hunter2", 'A="hunter2', r'A="hunter2\q"'])
def test_a_bad_env_line_is_numbered_and_not_shown(line):
    with pytest.raises(SpecError, match="line 2") as raised:
        parse_env("OK=1\n" + line)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "secret", ["ab#c", 'a"b', "it's", " padded ", "two\nB=lines\n", "back\\slash\\", "\x01é", ""]
)
@pytest.mark.parametrize(
    "value",
    [
        "{{.}}",
        '"{{.}}"',
        "'{{.}}'",
        "{{.}} # {{.}}",
        "{{. | toJSON}}",
        '{{printf "%s" .}}',
        "{{. | toLower}}",
    ],
)
def test_what_an_env_template_inserts_arrives_whole(secret, value):
    text = f'{{{{ with nomadVar "v" }}}}{{{{ range .Values }}}}A={value}\n{{{{ end }}}}{{{{ end }}}}B=kept\n'
    output = render(parse(text), Sources(variables={"v": {"a": secret}}), env=True).text
    assert parse_env(output) == {"A": secret.lower() if "toLower" in value else secret, "B": "kept"}


def test_an_env_template_may_insert_whole_lines():
    sources = Sources(variables={"v": {"all": 'A="1" # one\nB=2'}})
    output = render(parse('{{ (nomadVar "v").all }}'), sources, env=True).text
    assert parse_env(output) == {"A": "1", "B": "2"}


def test_a_variable_may_name_its_own_namespace_and_no_other():
    sources = Sources(variables={"v": {"k": "x"}}, namespace="trial")
    assert render(parse('{{ (nomadVar "v@trial").k }}'), sources).text == "x"
    with pytest.raises(SpecError, match="only its own namespace"):
        render(parse('{{ (nomadVar "v@default").k }}'), sources)
