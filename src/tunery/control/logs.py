"""The server's log: one JSON object a line, on stderr."""

import json
import logging
import re
from contextvars import ContextVar
from datetime import UTC, datetime

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "color_message"}
# No secret is logged on purpose. This is for those inside a library's message.
_SECRET = re.compile(
    r"(?<=tun_)[\w-]{20,}|(?<=attempt_)[\w-]{40,}|(?<=whsec_)[\w+/=]+|(?<=://)[^/\s@\"]+:[^/\s@\"]+(?=@)"
)


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            "request_id": request_id.get(),
            **{name: value for name, value in vars(record).items() if name not in _STANDARD},
            "traceback": self.formatException(record.exc_info) if record.exc_info else None,
        }
        line = json.dumps({name: value for name, value in fields.items() if value is not None}, default=str)
        return _SECRET.sub("***", line)


def start() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("tunery").setLevel(logging.INFO)
    logging.raiseExceptions = False  # A full disk must not take requests down with the log.
