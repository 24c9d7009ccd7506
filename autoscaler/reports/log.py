"""The lines that `watch` prints when it is not in a terminal. Each record is exactly one line."""

import json
import logging
from typing import Any

from msgspec.structs import asdict

from autoscaler.model.plan import JobPlan
from autoscaler.model.times import format_time
from autoscaler.reports.text import plain


class TextLines(logging.Formatter):
    """A record as its time, level and message."""

    def format(self, record: logging.LogRecord) -> str:
        return f"{format_time(record.created)} {record.levelname:<7} {plain(record.getMessage())}"


class JsonLines(logging.Formatter):
    """A record as one JSON object."""

    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, Any] = {"time": format_time(record.created), "level": record.levelname.lower()}
        job: JobPlan | None = getattr(record, "decision", None)
        if job is None:
            return json.dumps(line | {"message": record.getMessage()})
        fields = ("kind", "namespace", "name", "part", "action", "current", "target", "reason", "message")
        line |= {name: getattr(job, name) for name in fields}
        line |= {"gpus": asdict(job.gpus), "gives_way_to": job.gives_way_to, "applied": record.__dict__["applied"]}
        return json.dumps(line)
