"""What Converse and InvokeModel have in common: Bedrock's errors, and the framing of its streams."""

from collections.abc import Mapping

from runbrake.formats.base import Format, Problem
from runbrake.formats.bedrock import errors
from runbrake.formats.documents import Json
from runbrake.formats.framing import eventstream


class BedrockFormat(Format):
    stop_status = 400  # No AWS SDK retries a `ValidationException`.
    stream_type = eventstream.CONTENT_TYPE

    def error(self, problem: Problem, status: int) -> Json:
        return errors.document(problem.message, status, problem.details)

    def error_headers(self, document: Json) -> dict[str, str]:
        return errors.headers(document)

    def upstream_error(self, status: int, headers: Mapping[str, str], body: Json) -> Json | None:
        return errors.from_upstream(status, headers, body)
