"""Writes the process log: one JSON object a line, on standard error."""

import json
import logging
from datetime import UTC, datetime

logger = logging.getLogger("runbrake")


def timestamp(seconds: float) -> str:
    """Write a Unix time in ISO 8601, in UTC and to the millisecond."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def info(event: str, **fields: object) -> None:
    logger.info(event, extra={"fields": fields})


def warning(event: str, **fields: object) -> None:
    logger.warning(event, extra={"fields": fields})


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": timestamp(record.created), "level": record.levelname.lower(), "event": record.getMessage()}
        line |= getattr(record, "fields", {})
        error = record.exc_info[1] if record.exc_info else None
        if error:
            # An exception's message can quote a header or a URL, so the log gets its type and place alone.
            line |= {"error": type(error).__name__, "where": _raised_at(error)}
        return json.dumps(line)


def _raised_at(error: BaseException) -> str:
    """Name the module and the line of an exception's innermost frames."""
    frames = []
    trace = error.__traceback__
    while trace:
        frames.append(f"{trace.tb_frame.f_globals.get('__name__')}:{trace.tb_lineno}")
        trace = trace.tb_next
    return " > ".join(frames[-6:])


def start(quiet: bool = False) -> None:
    """Send the log to standard error. If `quiet`, leave out everything below a warning."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
