"""Sends one request at a time. The stock exporters retry for half a minute and draw from the job's `random`."""

import encodings.idna  # noqa: F401  Else the export thread imports it, perhaps as the job forks.
import ssl
from http.client import HTTPConnection
from typing import Any, Protocol

from otel_framework import descriptors
from otel_framework.otlp.endpoint import Endpoint
from otel_framework.version import __version__

USER_AGENT = f"otel-framework/{__version__}"
RESPONSE_BYTES = 2**16


class DeliveryError(Exception):
    def __init__(self, reason: str, *, retry: bool = False, wait: float = 0, unsupported: bool = False) -> None:
        super().__init__(reason)
        self.retry = retry
        self.wait = wait  # seconds that the receiver asked us to wait
        self.unsupported = unsupported  # the receiver answers, but does not accept this signal


class Client(Protocol):
    def send(self, request: bytes) -> int:
        """Takes a serialized request. Returns the number of items that were rejected. Raises DeliveryError."""


def tls_context(endpoint: Endpoint) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=endpoint.certificate or None)
    if endpoint.client_certificate:
        # The empty password keeps OpenSSL from asking for one on the job's terminal.
        context.load_cert_chain(endpoint.client_certificate, endpoint.client_key or None, password="")
    return context


def with_own_socket(connection: HTTPConnection) -> HTTPConnection:
    connection._create_connection = descriptors.connect  # type: ignore[attr-defined]
    return connection


def rejected(response: Any) -> int:
    return sum(value for field, value in response.partial_success.ListFields() if field.name.startswith("rejected"))
