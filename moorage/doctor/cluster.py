"""Whether a running cluster is well, as far as its API can tell."""

import ssl
import time
from collections import Counter
from collections.abc import Callable, Iterator
from urllib.parse import urlsplit

from moorage.cli.lookup import Json
from moorage.cli.output import ago
from moorage.cli.render import plural
from moorage.cli.unconfirmed import additions
from moorage.doctor.findings import Finding, Level, of_certificate, some
from rpc.api_client import ApiClient, ApiError
from rpc.auth.certificates import first_expiry

# Most outages of a shop's uplink are over well within this.
_LONG_DARK_NS = 3600 * 10**9


def check_cluster(api: ApiClient) -> Iterator[Finding]:
    try:
        agent = api.get("/v1/agent/self")
    except ApiError as error:
        if not error.status:
            remedy = "Name an agent with -address, or check this machine with `moorage doctor -config FILE`."
            yield Finding(Level.FAIL, "reach", str(error), remedy)
            return
        agent = {}
    yield from _certificate(api.address)
    if (link := additions(agent).get("Link")) and not link["Connected"]:
        text = f"this node last heard the servers {ago(link['LastContact'])}: {link['Problem']}"
        yield Finding(Level.FAIL, "reach", text, "`moorage doctor -config FILE` on it tries each server.")
        yield from _guarded(api, "nodes", _nodes)
        return
    for subject, check in (("servers", _servers), ("nodes", _nodes), ("sites", _sites)):
        yield from _guarded(api, subject, check)


def _guarded(
    api: ApiClient, subject: str, check: Callable[[ApiClient], Iterator[Finding]]
) -> Iterator[Finding]:
    try:
        yield from check(api)
    except ApiError as error:
        remedy = (
            "Give a token with that right." if error.status == 403 else "docs/recovery.md says how to repair."
        )
        yield Finding(Level.FAIL, subject, f"cannot be checked: {error}", remedy)


def _certificate(address: str) -> Iterator[Finding]:
    if (url := urlsplit(address)).scheme == "https" and url.hostname:
        try:
            pem = ssl.get_server_certificate((url.hostname, url.port or 443), timeout=10)
        except OSError as error:
            yield Finding(
                Level.WARN, "certificates", f"cannot be read: {error}", "Run `doctor -config` there."
            )
        else:
            yield of_certificate(f"that of {url.hostname}", first_expiry(pem.encode()))


def _servers(api: ApiClient) -> Iterator[Finding]:
    members = api.get("/v1/agent/members")["Members"]
    if silent := [each["Name"] for each in members if each["Status"] != "alive"]:
        remedy = "Start them, or remove a dead one with `moorage operator raft remove-peer`."
        yield Finding(Level.FAIL, "servers", f"out of reach: {some(silent)}", remedy)
    elif len(members) < 3:
        text = f"with {plural(len(members), 'server')}, one failure stops all scheduling"
        yield Finding(Level.WARN, "servers", text, "Run three or five.")
    else:
        yield Finding(Level.OK, "servers", f"all {len(members)} are in reach")
    if differing := [each["Name"] for each in members if each["Tags"].get("state") == "differs"]:
        remedy = "Empty that server's data folder and start it again."
        yield Finding(Level.FAIL, "servers", f"the state differs on {some(differing)}", remedy)
    yield _versions("servers", [each["Tags"]["build"] for each in members if each["Tags"]["build"]])
    api.get("/v1/status/leader")


def _versions(of: str, versions: list[str]) -> Finding:
    counts = Counter(versions)
    if len(counts) <= 1:
        return Finding(Level.OK, "versions", f"all {of} run {''.join(counts)}")
    mix = ", ".join(f"{count} at {version}" for version, count in sorted(counts.items()))
    return Finding(
        Level.WARN, "versions", f"the {of} differ: {mix}", "Finish the upgrade: see docs/upgrades.md."
    )


def _nodes(api: ApiClient) -> Iterator[Finding]:
    if not (nodes := api.get("/v1/nodes")):
        yield Finding(Level.WARN, "nodes", "none has joined", "Run `moorage doctor -config FILE` on one.")
        return
    unlimited = {node["ID"] for node in api.get("/v1/nodes", filter='Attributes["moorage.limits"] == "none"')}
    checks: tuple[tuple[Level, str, str, Callable[[Json], object], str], ...] = (
        # A site answers for its own nodes.
        (Level.WARN, "reach", "silent", lambda n: n["Status"] != "ready" and not n.get("Site"),
         "Mend their links, or `moorage node purge` those that are gone for good."),
        (Level.WARN, "reach", "reached only through a sibling", lambda n: additions(n).get("RelayedBy"),
         "Mend their own way to the servers."),
        (Level.FAIL, "disk", "taking no new work", lambda n: additions(n).get("DiskPressure"),
         "Free some room there: moorage has already freed what is its own."),
        (Level.WARN, "clock", "over 30 s off", lambda n: additions(n).get("ClockOffset"),
         "Turn on NTP there."),
        (Level.FAIL, "drivers", "with no driver that works", _has_no_driver,
         "`moorage node status -verbose NODE` says why."),
        (Level.WARN, "cgroups", "unable to limit tasks", lambda n: n["ID"] in unlimited,
         "Run their agents as root, or give their units Delegate=yes."),
    )  # fmt: skip
    yield Finding(
        Level.OK, "nodes", f"{sum(node['Status'] == 'ready' for node in nodes)} of {len(nodes)} are ready"
    )
    yield _versions("nodes", [node["Version"] for node in nodes])
    for level, subject, state, applies, remedy in checks:
        if names := sorted(node["Name"] for node in nodes if applies(node)):
            yield Finding(level, subject, f"{plural(len(names), 'node')} {state}: {some(names)}", remedy)


def _has_no_driver(node: Json) -> bool:
    return not any(driver["Healthy"] for driver in node["Drivers"].values())


def _sites(api: ApiClient) -> Iterator[Finding]:
    if not (sites := api.get("/v1/sites")):
        return
    yield Finding(
        Level.OK, "sites", f"{sum(site['Status'] != 'dark' for site in sites)} of {len(sites)} are in reach"
    )
    if dark := [site["Name"] for site in sites if 0 < site["DarkSince"] < time.time_ns() - _LONG_DARK_NS]:
        remedy = "Have their uplinks looked at. Their work runs on meanwhile."
        yield Finding(Level.WARN, "sites", f"dark for over an hour: {some(dark)}", remedy)
    problems = [(site["Name"], each["Kind"]) for site in sites for each in site["Problems"]]
    if unprotected := sorted({name for name, kind in problems if kind == "unprotected"}):
        remedy = "Add a machine or make room for a standby; `moorage site status SITE` says what is missing."
        yield Finding(
            Level.WARN, "sites", f"one failure would not be survived in {some(unprotected)}", remedy
        )
    if troubled := sorted({name for name, kind in problems if kind != "unprotected"}):
        yield Finding(
            Level.FAIL,
            "sites",
            f"a person is needed in {some(troubled)}",
            "See `moorage site list -problems`.",
        )
