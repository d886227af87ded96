"""Whether a node's agent is new enough to run a group."""

import re
from urllib.parse import parse_qs

from fsm.records.job import Artifact, Group, Task, Template
from fsm.records.levels import too_new

# All the bare words that the templates of release 0.1.0 know.
_LEVEL_1_WORDS = frozenset(
    re.findall(
        r"\w+",
        """if else end with range break continue define template block true false nil env envOrDefault mustEnv
        nomadVar nomadVarExists nomadService service and or not eq ne lt le gt ge len index slice print printf
        println urlquery contains in indent join loop regexMatch regexReplaceAll replaceAll split toLower
        toTitle toUpper trimPrefix trimSpace trimSuffix sprig_default sprig_quote base64Decode base64Encode
        base64URLDecode base64URLEncode md5sum sha256Hex parseBool parseFloat parseInt parseJSON parseUint
        toJSON toJSONPretty toUnescapedJSON add subtract multiply divide modulo minimum maximum""",
    )
)
_NOT_A_WORD = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|`[^`]*+`|/\*.*?\*/|[.$0-9]\w*+"""


def needs_newer_agent(group: Group, level: int) -> bool:
    """An old agent skips a field that it lacks, and fails on a value that it does not know."""
    if level < 2 and group.update and group.update.health_check == "manual":
        return True
    return bool(too_new(group, level)) or (level < 2 and any(map(_task_needs_level_2, group.tasks)))


def _task_needs_level_2(task: Task) -> bool:
    is_new = (
        task.driver not in ("raw_exec", "docker") or "ipc_mode" in task.config or "runtime" in task.config
    )
    return is_new or any(map(_needs_level_2, task.artifacts)) or any(map(_calls_new_function, task.templates))


def _calls_new_function(template: Template) -> bool:
    text, left = template.embedded_tmpl, template.left_delim or "{{"
    right = re.escape(template.right_delim or "}}")
    tokens = re.compile(rf"(?s)(?P<end>{right})|{_NOT_A_WORD}|(?P<word>\w+)")
    at = 0
    while (at := text.find(left, at)) >= 0:
        for token in tokens.finditer(text, at := at + len(left)):
            at = token.end()
            if token["end"]:
                break
            if token["word"] and token["word"] not in _LEVEL_1_WORDS:
                return True
    return False


def _needs_level_2(artifact: Artifact) -> bool:
    address, _, query = artifact.getter_source.partition("?")
    options = {name: values[0] for name, values in parse_qs(query).items()} | artifact.getter_options
    path, _, subfolder = address.partition("://")[2].partition("//")
    return (
        not address.lower().startswith(("http://", "https://", "${"))
        or any(name in artifact.getter_options for name in ("ref", "depth", "sshkey"))
        or options.get("checksum", "").startswith("file:")
        or options.get("archive", path).endswith("zst")
        or any(wildcard in subfolder for wildcard in "*[")
    )
