"""Sends one request at a time. The stock exporters retry for half a minute and draw from the job's `random`."""

from typing import Any, Protocol


class DeliveryError(Exception):
    def __init__(self, reason: str, *, retry: bool = False, wait: float = 0, unsupported: bool = False) -> None:
        super().__init__(reason)
        self.retry = retry
        self.wait = wait  # seconds that the receiver asked us to wait
        self.unsupported = unsupported  # it answers, but does not take this signal


class Client(Protocol):
    def send(self, request: Any) -> int:
        """Returns the number of items that the receiver rejected. Raises DeliveryError."""


def rejected(response: Any) -> int:
    return sum(value for field, value in response.partial_success.ListFields() if field.name.startswith("rejected"))
