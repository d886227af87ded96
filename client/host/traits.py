"""Telling this machine from another that has a copy of its disk."""

from pathlib import Path

from client.interfaces.machine import Traits
from client.supervisor import linux

_BOARD_IDS = ("/sys/class/dmi/id/product_uuid", "/sys/firmware/devicetree/base/serial-number")
_BURNT_IN = "0"


def traits(data_dir: Path) -> Traits:
    adapters = [each for each in Path("/sys/class/net").glob("*") if (each / "device").exists()]
    addresses = [
        _text(each / "address") for each in adapters if _text(each / "addr_assign_type") == _BURNT_IN
    ]
    board_id = "".join(_text(Path(path)) for path in _BOARD_IDS)
    return Traits(data_dir.stat().st_ino, board_id, tuple(sorted(filter(None, addresses))))


def _text(path: Path) -> str:
    return linux.read(str(path)).decode(errors="replace").strip("\0\n")
