"""The error classes of `tf.errors`. This module needs the standard library alone."""

from __future__ import annotations


class OpError(Exception):
    """The base of every error that a graph, a file or a run can cause.

    `node` is the name of the node at fault, where there is one; `message` mentions it too.
    """

    error_code = 2

    def __init__(self, message: str, node: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.node = node


class CancelledError(OpError):
    """The run was cancelled."""

    error_code = 1


class UnknownError(OpError):
    """An error that fits no other class."""

    error_code = 2


class InvalidArgumentError(OpError, ValueError):
    """A graph, name, feed or operand is not valid."""

    error_code = 3


class DeadlineExceededError(OpError):
    """The run took longer than its timeout."""

    error_code = 4


class NotFoundError(OpError):
    """A file, or an entry in one, does not exist."""

    error_code = 5


class AlreadyExistsError(OpError):
    """The thing to be created exists."""

    error_code = 6


class PermissionDeniedError(OpError):
    """A file may not be read or written."""

    error_code = 7


class ResourceExhaustedError(OpError):
    """Memory or disk space ran out."""

    error_code = 8


class FailedPreconditionError(OpError):
    """The object is in the wrong state: a closed session, say, or an unset variable."""

    error_code = 9


class AbortedError(OpError):
    """The operation was abandoned because of a concurrent one."""

    error_code = 10


class OutOfRangeError(OpError):
    """A counter or an iteration went past its end."""

    error_code = 11


class UnimplementedError(OpError):
    """The graph is valid, but needs something that tfnative does not support."""

    error_code = 12


class InternalError(OpError):
    """A fault in tfnative itself."""

    error_code = 13


class UnavailableError(OpError):
    """A service is out of reach for now."""

    error_code = 14


class DataLossError(OpError):
    """A file is damaged."""

    error_code = 15


class UnauthenticatedError(OpError):
    """Credentials are missing."""

    error_code = 16


BY_NAME: dict[str, type[OpError]] = {each.__name__: each for each in OpError.__subclasses__()}
BY_CODE = {each.error_code: each for each in BY_NAME.values()}
