"""`make fuzz`: each target in turn, under libFuzzer."""

import subprocess
import sys
from pathlib import Path

import click

_MOST_MEMORY_MB = 1024
_HANG_S = 10
_LONGEST_INPUT_BYTES = 8192


@click.command()
@click.argument("names", nargs=-1)
@click.option("--seconds", type=click.IntRange(1), default=60, show_default=True, help="For each target.")
@click.option("--out", type=click.Path(path_type=Path), default=".fuzz", show_default=True)
def main(names: tuple[str, ...], seconds: int, out: Path) -> None:
    """Fuzz the named parsers, or all. What has been learned is kept in OUT, with any input that fails."""
    from fuzz.targets import TARGETS

    if unknown := sorted(set(names) - TARGETS.keys()):
        raise click.UsageError(f"There is no target {unknown[0]}; there are {', '.join(TARGETS)}.")
    failed = False
    for name in names or TARGETS:
        (corpus := out / name / "corpus").mkdir(parents=True, exist_ok=True)
        for number, sample in enumerate(TARGETS[name].samples()):
            (corpus / f"sample-{number}").write_bytes(sample)
        (words := out / name / "words").write_text(
            "".join(f'"{word}"\n' for word in ("0", *TARGETS[name].words()))
        )
        options = {
            "max_total_time": seconds,
            "timeout": _HANG_S,
            "rss_limit_mb": _MOST_MEMORY_MB,
            "max_len": _LONGEST_INPUT_BYTES,
            "dict": words,
            "artifact_prefix": f"{out / name}/",
        }
        command = [
            sys.executable,
            "-m",
            "fuzz.worker",
            name,
            str(corpus),
            *(f"-{k}={v}" for k, v in options.items()),
        ]
        with open(log := out / name / "log", "w") as output:
            code = subprocess.run(command, stdout=output, stderr=output).returncode
        failed |= code != 0
        click.echo(f"{name}: {f'FAILED, see {log}' if code else log.read_text().splitlines()[-1]}")
    sys.exit(failed)


main()
