"""Error responses in OpenAI's format."""

import re
import traceback
from typing import Any

from tercet.errors import SettingError, TercetError
from tercet.progress import logger

_FLAG = re.compile(r"--([a-z][a-z-]*)")
_TYPE_BY_STATUS = {401: "authentication_error", 403: "permission_error", 500: "server_error", 503: "server_error"}


class ApiError(TercetError):
    def __init__(self, message: str, param: str | None = None, status: int = 400, code: str | None = None) -> None:
        super().__init__(message)
        self.param, self.status, self.code = param, status, code

    @property
    def body(self) -> dict[str, Any]:
        error_type = _TYPE_BY_STATUS.get(self.status, "invalid_request_error")
        return {"error": {"message": str(self), "type": error_type, "param": self.param, "code": self.code}}


def to_api_error(error: BaseException) -> ApiError:
    """Return the error that the client receives. An unexpected `error` is logged, and has status 500."""
    if isinstance(error, ApiError):
        return error
    if isinstance(error, SettingError):  # each flag in the message is shown as the name of its request field
        return ApiError(_FLAG.sub(lambda match: match[1].replace("-", "_"), str(error)), error.parameter)
    if isinstance(error, TercetError):
        return ApiError(str(error))
    # The message is not logged, since it may quote a conversation.
    logger.error("".join(traceback.format_tb(error.__traceback__)) + type(error).__name__)
    return ApiError("The server failed on this request.", status=500)
