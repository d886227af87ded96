"""A rollout's waves, summed up so that a thousand sites fit one screen."""

from moorage.cli.lookup import Json
from moorage.cli.output import Status, duration, heading, say, table

# The API's states of a site, under the headings that count them.
_COLUMNS = {
    "Healthy": ("healthy",),
    "Updating": ("updating",),
    "Waiting": ("awaits-wave", "awaits-window", "awaits-turn"),
    "Dark": ("dark",),
    "Trouble": ("unhealthy", "silent", "blocked", "ineligible"),
}
_NAMED = 5
_STEPS_SHOWN = 4


def waves_of(deployment: Json) -> list[Json]:
    return list((deployment.get("Moorage") or {}).get("Waves") or ())


def print_waves(waves: list[Json], *, name_dark: bool) -> None:
    heading("Waves")
    table(
        ("Wave", "Status", "Sites", *_COLUMNS),
        [
            (
                wave["Name"],
                Status(wave["Status"]),
                wave["Sites"],
                *(_count(wave, *s) for s in _COLUMNS.values()),
            )
            for wave in waves
        ],
    )
    lines = [f'Wave "{wave["Name"]}": {wave["Holds"]}' for wave in waves if wave["Holds"]]
    for state in _COLUMNS["Trouble"] + ("dark",) * name_dark:
        if names := [name for wave in waves for name in wave["Named"].get(state, ())]:
            lines.append(f"{state.title()}: {_some(names, sum(_count(wave, state) for wave in waves))}")
    if lines:
        say("\n" + "\n".join(lines))


def wave_news(wave: Json) -> tuple[object, str]:
    """A line for the monitor, and what must change before another is worth showing."""
    healthy, trouble = (
        _count(wave, "healthy"),
        [state for state in _COLUMNS["Trouble"] if _count(wave, state)],
    )
    for_the_window = bool(_count(wave, "awaits-window")) and not _count(wave, "updating")
    line = f'Wave "{wave["Name"]}" ({wave["Status"]}): {healthy} of {wave["Sites"]} sites healthy'
    line += f", {dark} dark" if (dark := _count(wave, "dark")) else ""
    step = _STEPS_SHOWN * healthy // (wave["Sites"] or 1)
    return (wave["Status"], step, trouble, for_the_window), line + (
        f"; {wave['Holds']}" if wave["Holds"] else ""
    )


def print_planned_waves(waves: list[Json], windows: list[Json], verbose: bool) -> None:
    if not any(wave["Sites"] for wave in waves):
        say("The change reaches no site.\n")
        return
    say("Sites that the change reaches:", bold=True)
    table(
        ("Wave", "Sites", "Dark", "Then", "Names"),
        [
            (
                wave["Name"],
                len(wave["Sites"]),
                len(wave["DarkSites"]),
                _what_follows(wave),
                ", ".join(wave["Sites"]) if verbose else _some(wave["Sites"], len(wave["Sites"])),
            )
            for wave in waves
        ],
    )
    for window in windows:
        opens = f'for {duration(window["Duration"])} from "{window["Cron"]}"'
        say(f"Running copies are replaced {opens}, in each site's time zone.")
    say()


def _what_follows(wave: Json) -> str:
    steps = [f"bakes {duration(wave['Bake'])}"] * bool(wave["Bake"])
    return ", ".join(steps + ["waits for promotion"] * (wave["Promote"] == "manual")) or "goes on"


def _count(wave: Json, *states: str) -> int:
    return sum(wave["Counts"].get(state, 0) for state in states)


def _some(names: list[str], total: int) -> str:
    shown = names[:_NAMED]
    return ", ".join(shown) + (f" and {total - len(shown)} more" if total > len(shown) else "")
