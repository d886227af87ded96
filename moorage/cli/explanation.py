"""What `alloc explain` and `job explain` print."""

from moorage.cli.lookup import Json
from moorage.cli.output import ago, heading, say, short, table, timestamp


def print_explanation(explanation: Json) -> None:
    decisions, waits = explanation["Decisions"], explanation["Waits"]
    if explanation.get("Collected"):
        say(f"Allocation {short(explanation['AllocID'])} has been collected, but its story is kept.\n")
    if summary := explanation.get("Summary"):
        say("\n".join(summary) + "\n")
    if decisions:
        table(
            ("Time", "Allocation", "Name", "Node", "What Happened"),
            [
                (timestamp(d["Time"]), short(d["AllocID"]), _slot(d), d["NodeName"], d["Text"])
                for d in decisions
            ],
        )
    else:
        say("Nothing has been decided yet.")
    if waits:
        heading("Waiting")
        table(
            ("Name", "Until", "Why"), [(_slot(wait), _until(wait["Until"]), wait["Text"]) for wait in waits]
        )
    else:
        say("\nNothing is being waited for.")


def _slot(line: Json) -> str:
    where = f" in {line['Site']}" if line.get("Site") else ""
    return f"{line['Name']}{where}{' (canary)' if line['Canary'] else ''}"


def _until(ns: int) -> str:
    return f"{timestamp(ns)} ({ago(ns)})" if ns else "no deadline"
