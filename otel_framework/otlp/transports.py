"""Chooses a transport, and imports only that one."""

from otel_framework.otlp.client import Client
from otel_framework.otlp.endpoint import GRPC, Endpoint


def connect(endpoint: Endpoint) -> Client:
    """Does not touch the network."""
    if endpoint.protocol == GRPC:
        from otel_framework.otlp.over_grpc import GrpcClient

        return GrpcClient(endpoint)
    from otel_framework.otlp.over_http import HttpClient

    return HttpClient(endpoint)
