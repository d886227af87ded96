"""The text that users write."""

import tempfile
from pathlib import Path

import orjson

from fsm.cron import Cron
from fsm.records.base import SECOND
from fsm.records.job import Job
from fuzz.target import Target
from jobspec import template
from jobspec.admit import admit, to_json
from jobspec.config_file import load_config
from jobspec.errors import SpecError
from jobspec.hcl.functions.registry import FUNCTIONS as HCL_FUNCTIONS
from jobspec.parse import parse_job
from jobspec.template.functions import FUNCTIONS as TEMPLATE_FUNCTIONS
from rpc.auth.policy import parse_rules
from rpc.http.errors import ApiError
from rpc.http.filters import compile_filter

_EXAMPLES = Path(__file__).parents[1] / "examples"
_ROW = {"ID": "a1", "Count": 3, "Stop": False, "Tags": ["x", "y"], "Meta": {"k": "v"}, "Rows": [{"N": 1.5}]}
_SOURCES = template.Sources(
    {"A": "1"},
    {"a": {"k": "v"}, "b": None},
    {"web": [template.ServiceEntry("i", "web", "10.0.0.1", 80, ["t"])]},
)
_EXPRESSIONS = (
    '[for k, v in {a = 1, b = [2.5]} : "${k}%{ if v != null }x%{ endif }" if true][0]',
    'join(",", formatlist("%s-%03d", ["a", "b"], range(2)))',
    'try(jsondecode("{\\"a\\": [1]}").a[*], cidrsubnet("10.0.0.0/8", 4, 2), -1 % 3 >= 2 ? "a" : null)',
    'regex_replace(substr(timeadd("2020-01-01T00:00:00Z", "1h"), 0, 4), "(\\\\d)", "$1")',
)
_TEMPLATES = (
    '{{ range $i, $s := nomadService "t.web" }}{{ $s.Address }}:{{ add $s.Port $i }}{{ else }}-{{ end }}',
    '{{ with nomadVar "a" }}K={{ .k | toUpper | printf "%-5q" }}{{ end }}\n{{- env "A" | parseInt -}}',
    '{{ define "t" }}{{ index . 0 }}{{ end }}{{ template "t" (split "," "a,b") }}{{ if eq 1 2 }}{{ end }}',
    '{{ sprig_list 1 "a" | sprig_dict "k" | toJSON | parseJSON | toYAML | indent 2 }}{{ loop 3 | len }}',
)
_CONFIG = """data_dir = "/d"
ports { http = 1 }
server { enabled = true
  heartbeat_grace = "3s"
  server_join { retry_join = ["a:1", "[::1]"] } }
client { enabled = true
  site = "a"
  meta { k = "v" }
  reserved { reserved_ports = "1-3,9" }
  host_volume "v" { path = "/v" } }
plugin "docker" { config { gc { image = false } } }
"""
_POLICY = """namespace "d*" { policy = "read"
  variables { path "a/*" { capabilities = ["read"] } } }
node { policy = "write" }
"""


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _job(data: bytes) -> None:
    job, _ = admit(parse_job(data, "fuzz.hcl"))
    orjson.dumps(to_json(job))


def _example_jobs() -> list[bytes]:
    files = [path.read_bytes() for path in sorted(_EXAMPLES.rglob("*.nomad.hcl"))]
    return [*files, orjson.dumps({"Job": parse_job(files[0], "")})]


def example_job() -> Job:
    return admit(parse_job(_example_jobs()[0], ""))[0]


def _expression(data: bytes) -> None:
    parse_job(b'locals {\n x = %b\n}\njob "j" {\n name = jsonencode(local.x)\n}' % data, "fuzz.hcl")


def _config(data: bytes) -> None:
    with tempfile.NamedTemporaryFile(suffix=".hcl", buffering=0) as file:
        file.write(data)
        load_config([Path(file.name)], {})


def _template(data: bytes) -> None:
    parsed = template.parse(_text(data))
    template.render(parsed, _SOURCES.steady())
    template.parse_env(template.render(parsed, _SOURCES.steady(), env=True).text or "")


def _cron(data: bytes) -> None:
    try:
        cron = Cron(_text(data), "Europe/Oslo")
    except ValueError:
        return
    # Once it is accepted, nothing may be refused.
    cron.after(1_800_000_000 * SECOND)


TARGETS = {
    "job": Target(_job, (SpecError,), _example_jobs),
    "expression": Target(
        _expression,
        (SpecError,),
        lambda: map(str.encode, _EXPRESSIONS),
        lambda: (f"{name}(" for name in HCL_FUNCTIONS),
    ),
    "config": Target(_config, (SpecError,), lambda: [_CONFIG.encode()]),
    "policy": Target(lambda data: parse_rules(_text(data)), (SpecError,), lambda: [_POLICY.encode()]),
    "template": Target(
        _template,
        (SpecError,),
        lambda: map(str.encode, _TEMPLATES),
        lambda: (f" {name} " for name in TEMPLATE_FUNCTIONS),
    ),
    "filter": Target(
        lambda data: compile_filter(_text(data))(_ROW),
        (ApiError,),
        lambda: [
            b'not (Count == 3 or "x" in Tags) and Meta["k"] matches "^v"',
            b"any Rows as i, r { r.N != 1 }",
        ],
    ),
    "cron": Target(
        _cron, (), lambda: [b"*/5 1-3,7 L JAN-MAR MON#2", b"30 0 2 29 2 ? 2028-2040/4", b"@daily"]
    ),
}
