"""The flags of `moorage chaos run`, and what they make of a user's own job."""

from dataclasses import dataclass

import click

from chaos.history.rows import Json
from chaos.live.own_needs import missing_variables
from chaos.live.runner import Programs
from chaos.live.stand_ins import reaches_outside
from chaos.schedules.options import format_seconds
from moorage.cli.output import warn
from moorage.commands.chaos.own_job import OwnJob, fit_own_job


@dataclass(frozen=True)
class LiveOptions:
    duration_s: float
    link: str
    secure: bool
    old_ref: str
    against: str
    stand_ins: bool
    # Each is PATH:KEY and a value.
    items: tuple[tuple[str, str], ...]
    parallel: int

    def __post_init__(self) -> None:
        if self.against and (self.secure or self.old_ref):
            raise click.UsageError("-against does not go with -secure or -upgrade-from.")
        for name, _ in self.items:
            if not all(name.partition(":")):
                raise click.UsageError(f"-put-var takes PATH:KEY=VALUE, and {name!r} is not PATH:KEY.")

    @property
    def variables(self) -> dict[str, dict[str, str]]:
        by_path: dict[str, dict[str, str]] = {}
        for name, value in self.items:
            path, _, key = name.partition(":")
            by_path.setdefault(path.strip("/"), {})[key] = value
        return by_path

    def words(self) -> list[str]:
        """Those that repeat a run. The values of variables may be secret."""
        values = {
            "-duration": format_seconds(self.duration_s) if self.duration_s else "",
            "-upgrade-from": self.old_ref,
            "-link": self.link,
            "-against": self.against,
        }
        words = [word for flag, value in values.items() if value for word in (flag, value)]
        words += ["-secure"] * self.secure + ["-stand-ins"] * self.stand_ins
        return words + [f"-put-var={name}=..." for name, _ in self.items]


def prepare_own_job(own: OwnJob, options: LiveOptions) -> tuple[Json | None, Programs]:
    if own.job is None:
        if options.stand_ins or options.items:
            raise click.UsageError("-stand-ins and -put-var need -job.")
        return None, "as-written"
    if why := options.against and not options.stand_ins and reaches_outside(own.job):
        warn(f"Job {own.job['ID']}: {why}, which a sealed run lacks. Stand-ins run in place of its programs.")
    if why or options.stand_ins:
        return fit_own_job(own, runs_programs=False), "stand-ins"
    if missing := missing_variables(own.job, options.variables):
        flags = " ".join(f"-put-var {name}{':KEY' * (':' not in name)}=VALUE" for name in missing)
        raise click.ClickException(
            f"the templates of job {own.job['ID']} read variables that the run's cluster lacks. "
            f"Give them with {flags}, or leave its programs out with -stand-ins"
        )
    return fit_own_job(own, runs_programs=True), "wrapped" if options.against else "as-written"
