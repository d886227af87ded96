"""Which branches of the deciding code random simulated seeds reach, with no test beside them.

    python -m tests.chaos.measure_coverage --seeds 1000 --missing

What has been measured is kept until a source file changes, so a second call runs only the seeds that are new.
"""

import hashlib
import io
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click
import coverage

PARTS = {
    "The scheduler": ["scheduler"],
    "Applying the log": ["fsm/apply"],
    "The agent's decisions": ["client/allocs", "client/link", "client/site", "client/timers"],
}
FOLDERS = [folder for folders in PARTS.values() for folder in folders]
_PACKAGES = ("chaos", "client", "fsm", "jobspec", "rpc", "scheduler")
_SEEDS_PER_FILE = 50


def _measure(first_seed: int, path: Path) -> list[int]:
    """Returns the seeds that failed. Its process must be fresh, or what runs on import would be missed."""
    unfinished = path.with_suffix(".unfinished")
    measurement = coverage.Coverage(str(unfinished), branch=True, source=FOLDERS, config_file=False)
    with measurement.collect():
        from chaos.sim.batch import Experiment

        seeds = range(first_seed, first_seed + _SEEDS_PER_FILE)
        failed = [seed for seed in seeds if Experiment().run(seed).verdict.violations]
    measurement.save()
    unfinished.rename(path)
    return failed


def _data_folder() -> Path:
    sources = sorted(path for package in _PACKAGES for path in Path(package).rglob("*.py"))
    digest = hashlib.sha256(sys.version.encode() + b"".join(path.read_bytes() for path in sources))
    folder = Path(".coverage-sim", digest.hexdigest()[:16])
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _report(paths: list[Path], *, missing: bool) -> None:
    whole = coverage.Coverage(None, branch=True, config_file=False)
    whole.combine([str(path) for path in paths], keep=True)
    if missing:
        whole.report(show_missing=True, skip_covered=True)
    for name, folders in (PARTS | {"Together": FOLDERS}).items():
        files = [path for folder in folders for path in Path(folder).rglob("*.py")]
        exits = [each for path in files for each in whole.branch_stats(str(path)).values()]
        taken, total = sum(taken for _, taken in exits), sum(total for total, _ in exits)
        both = whole.report([str(path) for path in files], file=io.StringIO())
        print(f"{name}: {taken} of {total} branches ({taken / total:.1%}); {both:.1f}% with statements")


@click.command(help=__doc__)
@click.option("--seeds", default=1000, type=click.IntRange(1), help="Rounded up to a multiple of 50.")
@click.option("--first", "first_seed", default=0, type=click.IntRange(0), help="The first seed.")
@click.option("--cores", type=click.IntRange(1), help="All, by default.")
@click.option("--missing", is_flag=True, help="List the lines and branches that no seed reached.")
def main(seeds: int, first_seed: int, cores: int | None, missing: bool) -> None:
    folder = _data_folder()
    paths = {
        first: folder / f"{first}.data" for first in range(first_seed, first_seed + seeds, _SEEDS_PER_FILE)
    }
    new = {first: path for first, path in paths.items() if not path.exists()}
    with ProcessPoolExecutor(cores, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for first, failed in zip(new, pool.map(_measure, new, new.values()), strict=True):
            print(f"seeds {first} to {first + _SEEDS_PER_FILE - 1}: failed {failed or 'none'}", flush=True)
    _report(list(paths.values()), missing=missing)


if __name__ == "__main__":
    main()
