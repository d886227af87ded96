"""A job's sites, summed up so that a thousand of them fit one screen."""

from collections import defaultdict
from collections.abc import Sequence

from moorage.cli.lookup import Json, job_path
from moorage.cli.output import ago, heading, say, table
from moorage.cli.render import plural
from rpc.api_client import ApiClient, ApiError

_NAMED = 4


def sites_of(api: ApiClient, job: Json) -> list[Json]:
    """Nothing for a job that merely happens to run on nodes of sites."""
    is_per_site = any(group.get("CountPer") == "site" for group in job["TaskGroups"])
    try:
        return list(api.get(job_path(job, "/sites"))) if is_per_site or job["Type"] == "system" else []
    except ApiError as error:
        # From a server that has yet to be upgraded.
        if error.status != 404:
            raise
        return []


def print_job_sites(sites: list[Json]) -> None:
    by_versions: defaultdict[tuple[int, ...], list[Json]] = defaultdict(list)
    for site in sites:
        by_versions[tuple(site["Versions"])].append(site)
    rows = [(" and ".join(map(str, v)) or "none", by_versions[v]) for v in sorted(by_versions, reverse=True)]
    if len(rows) > _NAMED:
        # Sites that stay dark are left on ever more versions.
        rows[_NAMED - 1 :] = [("others", [site for _, group in rows[_NAMED - 1 :] for site in group])]
    heading("Sites")
    table(
        ("Version", "Sites", "Dark", "Names"),
        [(label, len(group), sum(map(is_dark, group)), some_names(group)) for label, group in rows],
    )
    if dark := sorted(filter(is_dark, sites), key=lambda site: site["DarkSince"]):
        heading(f"Dark: {plural(len(dark), 'site')}")
        _print_first([(site["Name"], f"last heard {ago(site['DarkSince'])}") for site in dark], "-dark")
    if troubled := [site for site in sites if site["Problems"]]:
        heading(f"Needs a Person: {plural(len(troubled), 'site')}")
        _print_first([(site["Name"], site["Problems"][0]["Text"]) for site in troubled], "-problems")


def is_dark(site: Json) -> bool:
    return bool(site["Status"] == "dark")


def some_names(sites: Sequence[Json]) -> str:
    more = f" and {len(sites) - _NAMED} more" if len(sites) > _NAMED else ""
    return ", ".join(site["Name"] for site in sites[:_NAMED]) + more


def _print_first(rows: list[tuple[str, str]], flag: str) -> None:
    width = max(len(name) for name, _ in rows[:_NAMED])
    for name, text in rows[:_NAMED]:
        say(f"{name:<{width}}  {text}")
    if len(rows) > _NAMED:
        say(f"and {len(rows) - _NAMED} more: `moorage site list {flag}`")
