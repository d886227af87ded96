"""Measuring the machine that a node runs on. Nothing here touches the network."""

import contextlib
import os
import platform
import signal
import socket
import sys
import time
from pathlib import Path
from typing import Any

import psutil

from client.interfaces.host import Fingerprint
from client.supervisor import linux
from fsm.records.node import Room
from fsm.release import VERSION

# The release whose job files and API moorage follows, for jobs that constrain on it.
_NOMAD_VERSION = "1.11.3"
# Many ARM boards and virtual machines do not tell.
_ASSUMED_MHZ = 1000
_GO_ARCHITECTURES = {
    "x86_64": "amd64",
    "aarch64": "arm64",
    "armv6l": "arm",
    "armv7l": "arm",
    "armv8l": "arm",
    "i686": "386",
}
# Of a 32-bit userland on a 64-bit kernel, as on a Raspberry Pi. Jobs choose their binaries by it.
_32_BIT_ARCHITECTURES = {"amd64": "386", "arm64": "arm"}
_OS_NAMES = {"rhel": "redhat", "ol": "oracle", "amzn": "amazon"}


def fingerprint(data_dir: Path) -> Fingerprint:
    cores, mhz, disk = os.cpu_count() or 1, _mhz(), psutil.disk_usage(str(data_dir))
    system = os.uname()
    attributes = {
        "cpu.arch": architecture(system.machine, is_64_bit=sys.maxsize > 2**32),
        "cpu.frequency": str(mhz),
        "cpu.modelname": _cpu_info("model name"),
        "cpu.numcores": str(cores),
        "kernel.arch": system.machine,
        "kernel.name": system.sysname.lower(),
        "kernel.version": system.release,
        "nomad.service_discovery": "true",
        "nomad.version": _NOMAD_VERSION,
        "os.signals": ",".join(each.name for each in signal.Signals),
        "unique.hostname": socket.gethostname(),
        "unique.storage.bytestotal": str(disk.total),
    }
    with contextlib.suppress(OSError):
        release = platform.freedesktop_os_release()
        attributes |= {"os.name": os_name(release), "os.version": release.get("VERSION_ID", "")}
    attributes["moorage.version"] = VERSION
    # The size and not what is free, or the node would shrink with each restart as its tasks write.
    total = Room(cores * mhz, psutil.virtual_memory().total >> 20, (disk.used + disk.free) >> 20)
    return Fingerprint(total, {name: value for name, value in attributes.items() if value})


def architecture(machine: str, *, is_64_bit: bool) -> str:
    name = _GO_ARCHITECTURES.get(machine, machine)
    return name if is_64_bit else _32_BIT_ARCHITECTURES.get(name, name)


def os_name(release: dict[str, str]) -> str:
    """As job files written for Nomad spell it."""
    return _OS_NAMES.get(release["ID"], release["ID"])


def host_stats(data_dir: str | Path) -> dict[str, Any]:
    """In the shape of Nomad's `/v1/client/stats`. Percentages cover the time since the last call."""
    mhz, memory = _mhz(), psutil.virtual_memory()
    cpus: list[dict[str, Any]] = []
    for number, times in enumerate(psutil.cpu_times_percent(percpu=True)):
        busy = max(0.0, sum(times) - times.idle - times.iowait - times.guest - times.guest_nice)
        shares = {"User": times.user, "System": times.system, "Idle": 100 - busy, "TotalPercent": busy}
        cpus.append({"CPU": f"cpu{number}", **shares, "TotalTicks": busy * mhz / 100})
    disks = []
    for partition in psutil.disk_partitions():
        with contextlib.suppress(OSError):
            disks.append(_disk_stats(partition.mountpoint) | {"Device": partition.device})
    return {
        "AllocDirStats": _disk_stats(str(data_dir)),
        "CPU": cpus,
        "CPUTicksConsumed": sum(cpu["TotalTicks"] for cpu in cpus),
        "DeviceStats": None,
        "DiskStats": disks,
        "Memory": {
            "Total": memory.total,
            "Available": memory.available,
            "Used": memory.used,
            "Free": memory.free,
        },
        "Timestamp": time.time_ns(),
        "Uptime": int(linux.now_s()),
    }


def _disk_stats(path: str) -> dict[str, Any]:
    usage, inodes = psutil.disk_usage(path), os.statvfs(path)
    return {
        "Device": "",
        "Mountpoint": path,
        "Size": usage.total,
        "Used": usage.used,
        "Available": usage.free,
        "UsedPercent": usage.percent,
        "InodesUsedPercent": 100 * (inodes.f_files - inodes.f_ffree) / max(1, inodes.f_files),
    }


def _cpu_info(wanted: str) -> str:
    for line in linux.read("/proc/cpuinfo").decode(errors="replace").splitlines():
        name, _, value = line.partition(":")
        if name.strip() == wanted:
            return value.strip()
    return ""


def _mhz() -> int:
    khz = linux.read("/sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq").strip()
    return (int(khz) // 1000 if khz.isdigit() else int(float(_cpu_info("cpu MHz") or 0))) or _ASSUMED_MHZ
