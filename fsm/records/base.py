"""What all records share."""

import msgspec

MILLISECOND = 1_000_000
SECOND = 1_000 * MILLISECOND
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE


class Record(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Stored by field name with defaults left out.

    So a release may add a field with a default, but may never rename one or change a default.
    Records hold no cycles, and hiding them from the cycle collector keeps its pauses short.
    """
