"""Sites: a few machines on one LAN, behind one uplink."""

import re

from fsm.records.base import Record
from fsm.records.levels import since

# A name is part of a variable's path and of a URL, and waves match it with wildcards.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
NAME_RULE = "up to 64 letters, digits, dashes and underscores, beginning with a letter or a digit"


def is_site_name(text: str) -> bool:
    return _NAME.fullmatch(text) is not None


@since(2)
class Site(Record, frozen=True):
    """What operators have said of a site. A site needs no row: it exists once a node names it."""

    name: str
    meta: dict[str, str] = {}
    time_zone: str = "UTC"
    create_index: int = 0
    modify_index: int = 0
