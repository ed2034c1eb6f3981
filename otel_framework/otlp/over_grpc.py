"""OTLP over gRPC. A channel lasts one request: gRPC's threads then end, and the job can fork as it would alone."""

from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import grpc

from otel_framework.otlp.client import DeliveryError, rejected
from otel_framework.otlp.endpoint import Endpoint
from otel_framework.otlp.messages import SCHEMAS
from otel_framework.version import __version__

RETRY_CODES = ("CANCELLED", "DEADLINE_EXCEEDED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS")


class GrpcClient:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint

    def _channel(self) -> grpc.Channel:
        endpoint = self._endpoint
        url = urlsplit(endpoint.url)
        options = [("grpc.primary_user_agent", f"otel-framework/{__version__}")]
        compression = grpc.Compression.Gzip if endpoint.compression == "gzip" else None
        if url.scheme == "http":
            return grpc.insecure_channel(url.netloc, options, compression)
        files = (endpoint.certificate, endpoint.client_key, endpoint.client_certificate)
        credentials = grpc.ssl_channel_credentials(*(Path(file).read_bytes() if file else None for file in files))
        return grpc.secure_channel(url.netloc, credentials, options, compression)

    def send(self, request: Any) -> int:
        endpoint, schema = self._endpoint, SCHEMAS[self._endpoint.signal]
        try:
            with self._channel() as channel:
                export: Any = channel.unary_unary(
                    f"/opentelemetry.proto.collector.{schema.service}/Export",
                    schema.request.SerializeToString,
                    schema.response.FromString,
                )
                return rejected(export(request, timeout=endpoint.timeout, metadata=tuple(endpoint.headers.items())))
        except grpc.RpcError as error:
            code = error.code().name
            trailers: Any = error.trailing_metadata()
            # RESOURCE_EXHAUSTED also means "too large", so OTLP retries it only when the server says when.
            throttled = code == "RESOURCE_EXHAUSTED" and "grpc-status-details-bin" in dict(trailers)
            reason = f"gRPC {code}"
            retry, unsupported = code in RETRY_CODES or throttled, code == "UNIMPLEMENTED"
        # Raised out here, since the gRPC error holds the call, which holds the channel.
        raise DeliveryError(reason, retry=retry, unsupported=unsupported)
