"""How trouble with the disk is put to the operator."""

import contextlib
from collections.abc import Iterator

from fsm.raft.api import FatalError
from fsm.raft.frames import DamageError, NewerFormatError
from fsm.world import Disk

_WAY_BACK = (
    "If the other servers still have a quorum, move this server's data folder aside and start it again: "
    "it joins as a new member. Otherwise run `moorage operator raft recover` on an undamaged server or, if "
    "there is none, `moorage operator snapshot restore` on an empty cluster."
)


@contextlib.contextmanager
def reading(disk: Disk, name: str) -> Iterator[None]:
    try:
        yield
    except DamageError as error:
        raise FatalError(f"{disk.describe(name)} is damaged: {error}. {_WAY_BACK}") from None
    except NewerFormatError as error:
        raise FatalError(f"{disk.describe(name)} {error}. Run the newer release that wrote it.") from None
    except FileNotFoundError:
        raise FatalError(f"{disk.describe(name)} is missing. {_WAY_BACK}") from None
    except OSError as error:
        raise FatalError(f"cannot read {disk.describe(name)}: {error.strerror or error}") from None


@contextlib.contextmanager
def writing(disk: Disk, name: str) -> Iterator[None]:
    """After a failed fsync nobody knows what the file holds, so it is never tried again."""
    try:
        yield
    except OSError as error:
        raise FatalError(
            f"cannot write {disk.describe(name)}: {error.strerror or error}. Nothing was acknowledged that "
            "is not on the disk. Free some space or repair the disk, then start the server again."
        ) from None
