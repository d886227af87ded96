"""`make docs`: writes the parts of the reference that come from the code."""

import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path

import click

from jobspec import config
from jobspec.config_keys import AGENT, PLUGINS, Key, Section, Setting
from jobspec.config_meanings import MEANINGS
from jobspec.durations import format_duration
from moorage.cli.connection import with_api
from moorage.main import cli

MARK = "<!-- `make docs` writes the rest of this page from the code. -->\n"
_CONFIGS = {
    "": config.AgentConfig,
    "server": config.ServerConfig,
    "client": config.ClientConfig,
    "tls": config.TlsConfig,
    "acl": config.AclConfig,
    "limits": config.LimitsConfig,
    "telemetry": config.TelemetryConfig,
}


def _paths(keys: Mapping[str, Key]) -> Iterator[str]:
    for name, key in keys.items():
        if isinstance(key, Setting):
            yield name
        elif isinstance(key, Section):
            yield from (name + ' "NAME"' * key.labelled + f".{path}" for path in _paths(key.keys))


def _blocks() -> dict[str, Mapping[str, Key]]:
    own = {name: key.keys for name, key in AGENT.items() if name in _CONFIGS and isinstance(key, Section)}
    plugins = {f'plugin "{name}"': keys for name, keys in PLUGINS.items()}
    return {"": {name: key for name, key in AGENT.items() if name not in own}, **own, **plugins}


def _default(block: str, key: str) -> str:
    fields = (
        {field.name: field.default for field in dataclasses.fields(_CONFIGS[block])}
        if block in _CONFIGS
        else {}
    )
    if isinstance(nanoseconds := fields.get(f"{key}_ns"), int):
        return f"`{format_duration(nanoseconds).replace('m0s', 'm').replace('h0m', 'h')}`"
    if isinstance(value := fields.get(key), bool):
        return f"`{str(value).lower()}`"
    if isinstance(value, int | float):
        return f"`{value:g}`"
    return f"`{value}`" if value and isinstance(value, str) else "none"


def configuration() -> Iterator[str]:
    blocks = _blocks()
    for block in {**MEANINGS, **blocks}:
        meanings = MEANINGS.get(block, {})
        if unmatched := set(_paths(blocks[block])) ^ meanings.keys():
            raise ValueError(
                f"jobspec/config_meanings.py is out of step with these keys: {block} {sorted(unmatched)}"
            )
        yield f"\n## {f'`{block}`' if block else 'The agent'}\n\n| Key | Default | Meaning |\n|---|---|---|"
        for key, meaning in meanings.items():
            yield f"| `{key}` | {meaning.default or _default(block, key)} | {meaning.text} |"


def _commands(command: click.Command, words: tuple[str, ...]) -> Iterator[tuple[str, click.Command]]:
    if not isinstance(command, click.Group) or command.invoke_without_command:
        yield " ".join(words), command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            if (inner := command.get_command(context, name)) and not inner.hidden:
                yield from _commands(inner, (*words, name))


def command_line() -> Iterator[str]:
    everywhere = {param.name for param in click.command()(with_api(lambda api: None)).params}
    yield "\n## Commands\n\n| Command | What it does | Its own flags |\n|---|---|---|"
    for words, command in _commands(cli, ()):
        context = click.Context(command)
        arguments = [p.make_metavar(context) for p in command.params if isinstance(p, click.Argument)]
        options = [p for p in command.params if isinstance(p, click.Option) and not p.hidden]
        flags = " ".join(f"`{p.opts[0]}`" for p in options if p.name not in everywhere)
        usage = " ".join([words, *arguments]).replace("|", "\\|")
        yield f"| `{usage}` | {command.get_short_help_str(200)} | {flags} |"


def pages() -> dict[Path, str]:
    made = {}
    for name, lines in (("cli.md", command_line()), ("configuration.md", configuration())):
        path = Path(__file__).with_name(name)
        made[path] = path.read_text().partition(MARK)[0] + MARK + "\n".join(lines) + "\n"
    return made


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text)
