"""What all records share."""

from typing import Annotated

import msgspec

MILLISECOND = 1_000_000
SECOND = 1_000 * MILLISECOND
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE

# A moment in cluster time, in nanoseconds. A step of the clock moves it: see `fsm.apply.clock`.
Instant = Annotated[int, "instant"]


class Record(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Stored by field name with defaults left out.

    So a release may add a field, marked with `levels.since`, but may never rename one or change a default.
    Records hold no cycles, and hiding them from the cycle collector keeps its pauses short.
    """
