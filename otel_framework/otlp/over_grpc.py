"""OTLP over gRPC, without grpcio: its threads can abort a child that the job forks during an export."""

import base64
import gzip
import ssl
import struct
import time
import urllib.request
import zlib
from contextlib import closing
from functools import cached_property
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import unquote, urlsplit

from google.protobuf.message import DecodeError

from otel_framework.otlp import http2
from otel_framework.otlp.client import RESPONSE_BYTES, USER_AGENT, DeliveryError, rejected, tls_context, with_own_socket
from otel_framework.otlp.endpoint import Endpoint
from otel_framework.otlp.messages import SCHEMAS

CODES = (
    "OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS PERMISSION_DENIED "
    "RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED INTERNAL UNAVAILABLE DATA_LOSS "
    "UNAUTHENTICATED"
)
CODE_BY_NUMBER = {str(number): code for number, code in enumerate(CODES.split())}
# A proxy in between answers with an HTTP status and no gRPC code.
CODE_BY_STATUS = {"401": "UNAUTHENTICATED", "403": "PERMISSION_DENIED", "404": "UNIMPLEMENTED"} | dict.fromkeys(
    ("429", "502", "503", "504"), "UNAVAILABLE"
)
RETRY_CODES = ("CANCELLED", "DEADLINE_EXCEEDED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS")
PREFIX = struct.Struct(">?I")  # of a message: whether it is compressed, and its length
DEFAULT_PORT = 443


class GrpcClient:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._url, self._schema = endpoint, urlsplit(endpoint.url), SCHEMAS[endpoint.signal]

    def send(self, request: bytes) -> int:
        endpoint = self._endpoint
        message, compressed = request, endpoint.compression == "gzip"
        headers = {
            ":scheme": self._url.scheme,
            ":authority": self._url.netloc,
            ":path": f"/opentelemetry.proto.collector.{self._schema.service}/Export",
            "user-agent": USER_AGENT,
            **endpoint.headers,
            "te": "trailers",
            "content-type": "application/grpc",
        }
        if compressed:
            message, headers["grpc-encoding"] = gzip.compress(message, compresslevel=1), "gzip"
        deadline = time.monotonic() + endpoint.timeout
        try:
            with closing(self._connection()) as connection:
                connection.connect()
                reply = http2.post(connection.sock, headers, PREFIX.pack(compressed, len(message)) + message, deadline)
        except (OSError, HTTPException) as error:
            raise DeliveryError(str(error), retry=True) from error
        _check(reply.headers)
        return self._rejected(reply.body)

    def _connection(self) -> HTTPConnection:
        """Used only to connect. The proxy variables are those that gRPC reads, in its order."""
        url, proxies = self._url, urllib.request.getproxies()
        target = url.hostname or "", url.port or DEFAULT_PORT
        named = proxies.get("grpc") or proxies.get("https") or proxies.get("http")
        proxy = urlsplit(named or "")
        direct = not proxy.hostname or urllib.request.proxy_bypass(url.netloc)
        address = target if direct else (proxy.hostname or "", proxy.port or DEFAULT_PORT)
        if url.scheme == "https":
            connection: HTTPConnection = HTTPSConnection(*address, timeout=self._endpoint.timeout, context=self._tls)
        else:
            connection = HTTPConnection(*address, timeout=self._endpoint.timeout)
        if not direct:
            login = base64.b64encode(unquote(f"{proxy.username}:{proxy.password or ''}").encode()).decode()
            connection.set_tunnel(*target, {"Proxy-Authorization": f"Basic {login}"} if proxy.username else None)
        return with_own_socket(connection)

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        context = tls_context(self._endpoint)
        context.set_alpn_protocols(["h2"])
        return context

    def _rejected(self, body: bytes) -> int:
        try:
            message = body[PREFIX.size :]
            if PREFIX.unpack_from(body)[0]:
                message = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(message, RESPONSE_BYTES)
            return rejected(self._schema.response.FromString(message))
        except (struct.error, zlib.error, DecodeError):
            return 0  # the status already said that the request was accepted


def _check(headers: dict[str, str]) -> None:
    code = CODE_BY_NUMBER.get(headers.get("grpc-status", "")) or CODE_BY_STATUS.get(headers[":status"], "UNKNOWN")
    if code != "OK":
        # RESOURCE_EXHAUSTED also means "too large", so OTLP retries it only when the server says when.
        throttled = code == "RESOURCE_EXHAUSTED" and "grpc-status-details-bin" in headers
        raise DeliveryError(f"gRPC {code}", retry=code in RETRY_CODES or throttled, unsupported=code == "UNIMPLEMENTED")
