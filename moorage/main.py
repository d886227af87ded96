"""The `moorage` command. It imports only the command that is run, so that reads answer quickly."""

import importlib
import keyword
import os
import signal
import sys
from collections.abc import Sequence

import click

from moorage.cli.flags import normalize
from moorage.cli.output import printable
from rpc.api_client import ApiError

# Each is the click command of that name in the module of that name in `moorage.commands`.
COMMANDS = (
    "acl",
    "agent",
    "alloc",
    "chaos",
    "completion",
    "config",
    "deployment",
    "dev",
    "doctor",
    "eval",
    "events",
    "import",
    "init",
    "job",
    "namespace",
    "node",
    "operator",
    "server",
    "service",
    "site",
    "system",
    "var",
    "version",
)
# Nomad's short names, which its users' fingers and scripts know.
_SHORTCUTS = {
    **dict.fromkeys(("inspect", "plan", "run", "status", "stop", "validate"), "job"),
    **dict.fromkeys(("exec", "fs", "logs"), "alloc"),
}
# These commands give exit code 1 another meaning.
_ERROR_EXIT_CODES = {("job", "plan"): 255, ("chaos",): 2}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        name = f"{cmd_name}_" if keyword.iskeyword(cmd_name) else cmd_name
        command: click.Command = getattr(importlib.import_module(f"moorage.commands.{name}"), name)
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, normalize(ctx, args))


@click.group(
    "moorage",
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "-help"], "max_content_width": 100},
)
@click.version_option(None, "-version", package_name="moorage", message="moorage v%(version)s")
def cli() -> None:
    """Run workloads on machines whose links come and go.

    Flags take one dash or two, and a value after a space or an equals sign.

    \b
    Examples:
      moorage dev                       # a whole cluster on this machine
      moorage job run web.nomad.hcl
      moorage help job run              # any command's flags and examples
      moorage chaos run reconnect       # watch it survive a partition
    """


def run(args: Sequence[str]) -> int:
    """Run one command line and return its exit code."""
    if args and args[0] == "help":
        args = [*args[1:], "-help"]
    if args and args[0] in _SHORTCUTS:
        args = [_SHORTCUTS[args[0]], *args]
    failure = next((code for path, code in _ERROR_EXIT_CODES.items() if path == tuple(args[: len(path)])), 1)
    try:
        code = cli.main(list(args), "moorage", standalone_mode=False)
        return code if isinstance(code, int) else 0
    except (click.Abort, KeyboardInterrupt):
        return 128 + signal.SIGINT
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return failure
    except click.UsageError as error:
        where = error.ctx.command_path if error.ctx else "moorage"
        message = f"{error.format_message()} See '{where} -help'."
    except click.ClickException as error:
        message, failure = error.format_message(), max(failure, error.exit_code)
    except ApiError as error:
        message = str(error)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except Exception as error:
        if os.environ.get("MOORAGE_TRACEBACK"):
            raise
        message = f"unexpected {type(error).__name__}: {error} (MOORAGE_TRACEBACK=1 shows where)"
    click.echo(click.style("Error: ", fg="red") + printable(message), err=True)
    return failure


def main() -> None:
    sys.exit(run(sys.argv[1:]))
