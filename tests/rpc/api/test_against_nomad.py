"""Real Nomad and moorage get the same requests. Every difference between their replies is listed here."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import orjson

from tests.rpc.api.conversation import Conversation
from tests.support.programs import missing, require

SEALED = ["--net", "--pid", "--fork", "--kill-child", "--mount-proc"]

# Values that differ from run to run. Only their types are compared.
VARYING = re.compile(r"(Index|Time|Timestamp|At|By|Port|Ports\.\d\.Value|Addr|Score|Disk\.DiskMB)$")
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")

# A pattern for "REQUEST: PATH.INTO.THE.REPLY", and why moorage differs there.
DEPARTURES = {
    r"(revert to itself|deployment/fail/\S+): \.status": "a refusal is a 400, not a 500",
    r"/client/fs/stream/.*: \.body$": "the same frames, but with a JSON content type",
    r"TaskGroups\.\d\.Constraints$": "no constraints are added to a job",
    r"Identity|SigningKeyID": "no workload identity",
    r"Events\.\d\.(Message|Details\.message)$": "every event has its text in Message",
    r"\.Job\.(Stable|Status)$": "an allocation names its job's version, and holds no copy",
    r"\.RequireProgressBy$": "a finished rollout has no deadline",
    r"\.(EvalPriority|PlanAnnotations|CreatedEvals|NetworkStatus|Hash)$": "not kept",
    r"\.Metrics\.(NodesAvailable|NodesInPool|ScoreMetaData\.0\.Scores)": "only the final score is kept",
    r"FailedTGAllocs\.g\.(NodePool|ResourcesExhausted)$": "a shortfall names dimensions, not amounts",
    r"^GET /node.*\.(Drivers\.(?!raw_exec)|Attributes\.|Meta\.connect|0\.Version$)": "another agent",
    r"(body|Job|Versions\.\d)\.Update\.MaxParallel$": "a job shows its first group's value",
    r"\.NodeResources\.(\w*Networks|Processors|Cpu\.Reservable)": "no topology, devices or reserved cores",
    r"\.(CgroupParent|ComputedClass|LastAllocUpdateIndex)$": "Nomad's internals",
    r"^GET /(namespaces|node/pools): .*\.Description$": "our own words",
    r"^PUT /job/web/scale: \.body\.KnownLeader$": "a write's reply is no query's",
    r"/plan .*: \.body\.Warnings$": "no warning that max_parallel exceeds the count",
}


def ask_nomad(folder):
    command = [require("unshare"), *SEALED, sys.executable, "-m", "tests.rpc.api.conversation"]
    done = subprocess.run(
        [*command, require("nomad"), folder], cwd=Path(__file__).parents[3], capture_output=True, timeout=300
    )
    assert done.returncode == 0, done.stderr.decode()
    return orjson.loads(done.stdout)


def differences(path, nomad, ours):
    """Go reads a missing field, a null and a zero alike. Fields that only moorage sends harm nobody."""
    if isinstance(nomad, dict) and isinstance(ours, dict):
        for key, value in nomad.items():
            yield from differences(f"{path}.{key}", value, ours.get(key))
    elif isinstance(nomad, list) and isinstance(ours, list) and len(nomad) == len(ours):
        for number, pair in enumerate(zip(nomad, ours, strict=True)):
            yield from differences(f"{path}.{number}", *pair)
    elif (nomad or ours) and comparable(path, nomad) != comparable(path, ours):
        yield path, nomad, ours


def comparable(path, value):
    if VARYING.search(path):
        return type(value)
    return UUID.sub("ID", value) if isinstance(value, str) else value


def test_replies_are_nomad_s(small_cluster, tmp_path):
    require("ip")
    if os.geteuid() or subprocess.run([require("unshare"), *SEALED, "true"]).returncode:
        missing("sealing real Nomad in a network namespace needs root")
    with ThreadPoolExecutor() as pool:
        theirs = pool.submit(ask_nomad, tmp_path)
        ours = Conversation(small_cluster.api).hold()
    found = [
        d
        for request, reply in theirs.result().items()
        for d in differences(f"{request}: ", reply, ours[request])
    ]
    unexplained = [d for d in found if not any(re.search(pattern, d[0]) for pattern in DEPARTURES)]
    assert not unexplained, "\n".join(
        f"{path}: {a!r:.150} in Nomad, {b!r:.150} here" for path, a, b in unexplained
    )
