"""Reads each signal's endpoint from the standard OTEL_EXPORTER_OTLP_* variables."""

import base64
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypeVar
from urllib.parse import unquote, urlsplit

from otel_framework.otlp.temporality import CUMULATIVE, preference
from otel_framework.settings import SettingError, boolean, one_of, read, seconds

T = TypeVar("T")

TRACES, METRICS, LOGS = SIGNALS = ("traces", "metrics", "logs")
GRPC, PROTOBUF, JSON = PROTOCOLS = ("grpc", "http/protobuf", "http/json")
OTLP_EXPORTERS = {"otlp": None, "otlp_proto_http": PROTOBUF, "otlp_proto_grpc": GRPC}

_PREFIX = "OTEL_EXPORTER_OTLP"


@dataclass(frozen=True)
class Endpoint:
    signal: str
    protocol: str
    url: str  # without credentials
    headers: dict[str, str] = field(repr=False)
    timeout: float
    compression: str
    certificate: str
    client_certificate: str
    client_key: str
    temporality: str = CUMULATIVE  # only for metrics

    @property
    def address(self) -> str:
        """The URL without its path and query, which may hold a secret key. Use this in messages."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc}"


def exporter_names(signal: str) -> list[str]:
    """The exporters asked for. Unlike in the stock SDK, the default is none until an endpoint is set."""
    if names := read(f"OTEL_{signal.upper()}_EXPORTER", str.lower):
        return list(dict.fromkeys(name.strip() for name in names.split(",") if name.strip() not in ("", "none")))
    return ["otlp"] if is_set(signal, "ENDPOINT") else []


def is_set(signal: str, suffix: str) -> bool:
    return bool(_read(signal, suffix, str))


def configured(signal: str, *, url: str | None = None, protocol: str | None = None) -> Endpoint:
    """Raises SettingError. `url` and `protocol` replace the variables."""
    protocol = protocol or _read(signal, "PROTOCOL", one_of(*PROTOCOLS), PROTOBUF)
    complete = url is None and _variable(signal, "ENDPOINT") != f"{_PREFIX}_ENDPOINT"
    source = "the endpoint" if url else _variable(signal, "ENDPOINT")
    url = url or _read(signal, "ENDPOINT", str, f"http://localhost:{4317 if protocol == GRPC else 4318}")
    if "://" not in url and protocol == GRPC:
        url = ("http://" if _read(signal, "INSECURE", boolean, "false") else "https://") + url
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and " " not in url
        (parts.hostname or "").encode("idna")  # as the resolver will; it refuses an empty or overlong label
    except ValueError:
        valid = False
    if not valid or not url.isascii() or not url.isprintable():
        raise SettingError(f"{source} is not a URL such as http://localhost:4318")
    headers = _headers(_variable(signal, "HEADERS"))
    if parts.username is not None:
        credentials = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        headers.setdefault("authorization", f"Basic {base64.b64encode(credentials.encode()).decode()}")
    path = parts.path
    if not complete:
        path = f"{path.rstrip('/').removesuffix('/v1/traces')}/v1/{signal}"
    return Endpoint(
        signal=signal,
        protocol=protocol,
        url=parts._replace(netloc=parts.netloc.rpartition("@")[2], path=path).geturl(),
        headers=headers,
        timeout=_read(signal, "TIMEOUT", seconds, "10"),  # seconds, as in the stock Python exporters
        compression=_read(signal, "COMPRESSION", one_of("none", "gzip"), "none"),
        certificate=_read(signal, "CERTIFICATE", _file),
        client_certificate=_read(signal, "CLIENT_CERTIFICATE", _file),
        client_key=_read(signal, "CLIENT_KEY", _file),
    )


def with_temporality(endpoint: Endpoint) -> Endpoint:
    """Raises SettingError."""
    return replace(endpoint, temporality=preference()) if endpoint.signal == METRICS else endpoint


def _variable(signal: str, suffix: str) -> str:
    specific = f"{_PREFIX}_{signal.upper()}_{suffix}"
    return specific if os.environ.get(specific, "").strip() else f"{_PREFIX}_{suffix}"


def _read(signal: str, suffix: str, parse: Callable[[str], T], default: str = "") -> T:
    return read(_variable(signal, suffix), parse, default)


def _file(path: str) -> str:
    if path and not os.path.isfile(path):
        raise ValueError("a file")
    return path and os.path.abspath(path)


def _headers(variable: str) -> dict[str, str]:
    headers = {}
    for pair in filter(str.strip, read(variable, str).split(",")):
        name, equals, value = (unquote(part).strip() for part in pair.partition("="))
        if not equals or not re.fullmatch(r"[\w.-]+", name, re.ASCII) or not (value.isascii() and value.isprintable()):
            # The value is secret, so it is not quoted.
            raise SettingError(f"{variable} is not a list of name=value pairs")
        headers[name.lower()] = value
    return headers
