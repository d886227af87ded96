"""Zstandard for the node link: of a frame, and of a job against an earlier one."""

import sys

import msgspec

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_LEVEL = 3
# Both the base and the new text must fit in the window, and a job has 16 MiB at the very most.
_MAX_WINDOW_LOG = 25

# Most frames are too short to repeat themselves, so both sides start from what frames commonly say.
# This is part of the wire format, and can never change.
_COMMON = [
    [
        "attributes",
        "cpu.",
        "kernel.",
        "memory.",
        "unique.",
        "driver.",
        "raw_exec",
        "docker",
        "networks",
        "default",
    ],
    {"t": "Hello", "version": 1, "cluster_id": "", "session": 0, "info": {"id": "", "name": "", "total": {}}},
    {"t": "Welcome", "version": 1, "cluster_id": "", "heartbeat_ns": 0, "servers": [":4647"], "level": 2},
    ["highest_epoch", "omitted", "info_omitted", "desired_digest", "link", "variables", "services", "held"],
    {"t": "FetchJob", "digest": "", "bases": [], "base": "", "size": 0, "data": "", "JobPart": "StreamFrame"},
    {"ID": "", "Name": "", "TaskGroups": [{"Name": "", "Tasks": [{"Name": "", "Driver": "", "Config": {}}]}]},
    ["command", "args", "image", "Env", "Resources", "RestartPolicy", "ReschedulePolicy", "Update", "Count"],
    {
        "t": "Desired",
        "revision": [0, 0],
        "whole": True,
        "allocs": [
            {"id": "", "slot": {"job_id": "", "group": "", "index": 0}, "node_id": "", "node_name": ""},
            {"room": {"cpu": 100, "memory_mb": 300, "disk_mb": 300}, "version_index": 0, "job_version": 0},
            ["run", "work", "ports", "epoch", "lease_ns", "score", "eval_id", "deployment_id", "previous_id"],
            [
                "next_id",
                "stop",
                "cause",
                "reason",
                "returned_ns",
                "create_ns",
                "modify_ns",
                "running_since_ns",
            ],
            ["create_index", "modify_index", "revision"],
        ],
        "retired": [],
        "versions": [{"index": 0, "version": 0, "job": {}, "submit_ns": 0, "create_index": 0, "run": 0}],
        "job_digests": {},
    },
    {"t": "Update", "allocs": {"": {"phase": "complete", "ending": "stopped", "version_index": 0}}},
    {
        "phase": "running",
        "tasks": {"": {"state": "running", "started_ns": 0, "finished_ns": 0, "events": []}},
    },
    {"state": "dead", "health": {"deployment_id": "", "healthy": True, "time_ns": 0}},
    *(
        {"type": kind, "time_ns": 0, "message": message}
        for kind, message in (
            ("Reconnected", "Client reconnected"),
            ("Killing", "Sent interrupt. Waiting 5s before force killing"),
            ("Terminated", "Exit Code: 0, Signal: "),
            ("Killed", "Task successfully killed"),
            ("Received", "Task received by client"),
            ("Task Setup", "Building Task Directory"),
            ("Started", "Task started by client"),
        )
    ),
]
DICTIONARY = zstd.ZstdDict(msgspec.msgpack.encode(_COMMON), is_raw=True)
_compressor = zstd.ZstdCompressor(_LEVEL, zstd_dict=DICTIONARY.as_digested_dict)


def compress(data: bytes, base: bytes = b"") -> bytes:
    """What `data` shares with `base` costs next to nothing."""
    if not base:
        return _compressor.compress(data, zstd.ZstdCompressor.FLUSH_FRAME)
    setting = zstd.CompressionParameter
    options: dict[int, int] = {
        setting.compression_level: _LEVEL,
        setting.enable_long_distance_matching: 1,
        setting.window_log: min(max((len(base) + len(data)).bit_length(), 10), _MAX_WINDOW_LOG),
    }
    return zstd.compress(data, options=options, zstd_dict=zstd.ZstdDict(base, is_raw=True).as_prefix)


def decompress(packed: bytes, max_bytes: int, base: bytes = b"") -> bytes:
    """Raises ValueError."""
    known = zstd.ZstdDict(base, is_raw=True).as_prefix if base else DICTIONARY.as_digested_dict
    unpacker = zstd.ZstdDecompressor(known, {zstd.DecompressionParameter.window_log_max: _MAX_WINDOW_LOG})
    try:
        data = unpacker.decompress(packed, max_bytes)
    except zstd.ZstdError as error:
        raise ValueError(str(error)) from None
    if not unpacker.eof:
        raise ValueError("a compressed frame is cut short, or too large")
    return data
