"""When a token ends, as a request may say it: after a time, or at one."""

from datetime import datetime

from fsm.records.base import SECOND
from jobspec.durations import format_duration, parse_duration
from rpc.http.bodies import Body, Name
from rpc.http.errors import ApiError


class Expiring(Body, frozen=True):
    # Nanoseconds, or Go's notation.
    expiration_ttl: int | Name = 0
    expiration_time: Name = ""

    @property
    def ttl_ns(self) -> int:
        ttl = self.expiration_ttl
        try:
            return parse_duration(ttl) if ttl and isinstance(ttl, str) else int(ttl or 0)
        except ValueError:
            raise ApiError(400, 'ExpirationTTL must be a duration such as "1h"') from None

    @property
    def time_ns(self) -> int:
        if not self.expiration_time:
            return 0
        try:
            if (moment := datetime.fromisoformat(self.expiration_time)).tzinfo:
                return int(moment.timestamp() * SECOND) or -1
        except (ValueError, OverflowError):
            pass
        raise ApiError(400, 'ExpirationTime must be a time such as "2030-01-02T15:04:05Z"')

    def keeps(self, create_ns: int, expires_ns: int) -> bool:
        """Clients update a token by sending back what they read."""
        same_time = not self.time_ns or abs(self.time_ns - expires_ns) < SECOND
        return same_time and self.ttl_ns in (0, expires_ns and expires_ns - create_ns)


def expiry_ns(body: Expiring, now_ns: int, shortest_ns: int, longest_ns: int) -> int:
    """0 for never."""
    if not (body.time_ns or body.ttl_ns):
        return 0
    ttl_ns = body.time_ns - now_ns if body.time_ns else body.ttl_ns
    if ttl_ns < shortest_ns:
        raise ApiError(
            400, f"expiration time cannot be less than {format_duration(shortest_ns)} in the future"
        )
    if ttl_ns > longest_ns:
        raise ApiError(
            400, f"expiration time cannot be more than {format_duration(longest_ns)} in the future"
        )
    return now_ns + ttl_ns
