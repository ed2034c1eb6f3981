"""OTLP over HTTP. A connection lasts one request, so a forked child never shares one."""

import gzip
import urllib.request
from functools import cached_property
from http.client import HTTPException
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import DecodeError

from otel_framework.otlp.client import RESPONSE_BYTES, USER_AGENT, DeliveryError, rejected, tls_context, with_own_socket
from otel_framework.otlp.endpoint import JSON, Endpoint
from otel_framework.otlp.messages import SCHEMAS, to_json

RETRY_STATUSES = (429, 502, 503, 504)


class _WithOwnSockets(urllib.request.AbstractHTTPHandler):
    def do_open(self, http_class: Any, req: urllib.request.Request, **arguments: Any) -> Any:
        return super().do_open(lambda *args, **kwargs: with_own_socket(http_class(*args, **kwargs)), req, **arguments)


class _HttpHandler(_WithOwnSockets, urllib.request.HTTPHandler):
    pass


class _HttpsHandler(_WithOwnSockets, urllib.request.HTTPSHandler):
    pass


class HttpClient:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._json = endpoint.protocol == JSON

    @cached_property
    def _opener(self) -> urllib.request.OpenerDirector:
        """Follows no redirect, which would turn the POST into a GET and hand our headers to another host."""
        endpoint = self._endpoint
        opener = urllib.request.OpenerDirector()
        opener.add_handler(urllib.request.ProxyHandler())
        opener.add_handler(_HttpHandler())
        if endpoint.url.startswith("https"):
            opener.add_handler(_HttpsHandler(context=tls_context(endpoint)))
        return opener

    def send(self, request: bytes) -> int:
        endpoint, schema = self._endpoint, SCHEMAS[self._endpoint.signal]
        body = to_json(schema.request.FromString(request)) if self._json else request
        headers = {
            "user-agent": USER_AGENT,
            **endpoint.headers,
            "content-type": "application/json" if self._json else "application/x-protobuf",
        }
        if endpoint.compression == "gzip":
            body, headers["content-encoding"] = gzip.compress(body, compresslevel=1), "gzip"
        try:
            with self._opener.open(
                urllib.request.Request(endpoint.url, body, headers), timeout=endpoint.timeout
            ) as reply:
                answer = reply.read(RESPONSE_BYTES)
        except OSError as error:
            raise DeliveryError(str(getattr(error, "reason", error)), retry=True) from error
        except HTTPException as error:
            raise DeliveryError("the answer is not HTTP; is it a gRPC port?", retry=True) from error
        if not 200 <= reply.status < 300:
            wait = reply.headers.get("retry-after", "")
            raise DeliveryError(
                f"HTTP {reply.status}",
                retry=reply.status in RETRY_STATUSES,
                wait=float(wait) if wait.isdecimal() else 0,
                unsupported=reply.status == 404,
            )
        response = schema.response()
        try:
            if self._json:
                json_format.Parse(answer, response, ignore_unknown_fields=True)
            else:
                response.ParseFromString(answer)
        except (DecodeError, json_format.ParseError, UnicodeError):
            return 0  # the status already said that the request was accepted
        return rejected(response)
