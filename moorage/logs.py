"""An agent's log, on standard error: a line for each event, as text or as JSON."""

import logging
from datetime import UTC, datetime

import orjson


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = (
            datetime.fromtimestamp(record.created, UTC)
            .isoformat(timespec="milliseconds")
            .replace("+00:00", "Z")
        )
        level = "WARN" if record.levelno == logging.WARNING else record.levelname
        module = record.name.removeprefix("moorage.")
        # Names come from users, and must not forge a line or drive a terminal.
        message = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in record.getMessage())
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        if self._as_json:
            fields = {"@timestamp": time, "@level": level.lower(), "@module": module, "@message": message}
            return orjson.dumps(fields | ({"traceback": trace} if trace else {})).decode()
        return f"{time} [{level}] {module}: {message}\n{trace}".rstrip("\n")


def configure(level: str, *, as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json))
    logging.basicConfig(level=level, handlers=[handler], force=True)
