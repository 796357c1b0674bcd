"""Exception types. The CLI prints a StudyError as a message without a traceback."""

from .urls import strip_url_credentials


class StudyError(Exception):
    """An error that the user can correct. The message names the cause, and the fix if there is one."""

    def __str__(self) -> str:
        return strip_url_credentials(super().__str__())


class ConfigError(StudyError):
    """An argument, a recipe or an output directory is invalid, or doesn't suit this machine."""


class DataError(StudyError):
    """A corpus, an exam, a data set or a stored run is missing, malformed or unusable."""


class ModelError(StudyError):
    """A model, a tokenizer or an adapter can't be loaded or used."""


class EndpointError(StudyError):
    """A server is unreachable or rejects the requests."""


class SandboxError(StudyError):
    """The sandbox is unavailable. This is never the fault of the code that it runs."""


class TrainingError(StudyError):
    """Training failed."""


class Interrupted(StudyError):
    """The process received a stop signal and saved its progress."""


class ToolError(Exception):
    """A failed tool call. The model receives the message as the tool's output."""


class ContextLengthError(Exception):
    """The prompt leaves too few context tokens for a reply. A retry has the same result."""


class RetryableRequestError(EndpointError):
    """The request failed and may succeed on a retry. It must not be scored as an incorrect answer."""


class RequestRejectedError(RetryableRequestError):
    """The server rejected the request as invalid."""


class ContentFilterError(RetryableRequestError):
    """The provider's content filter rejected the prompt or the reply. A retry has the same result."""
