"""Reads OTLP as a backend would, with protobuf's own parser and none of the product's code."""

import base64
import json
import re
from dataclasses import dataclass
from pathlib import Path

from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

BY_KEY = {
    "resourceSpans": ExportTraceServiceRequest,
    "resourceMetrics": ExportMetricsServiceRequest,
    "resourceLogs": ExportLogsServiceRequest,
}


def parse_json(line):
    def to_base64(match):
        return match[1] + base64.urlsafe_b64encode(bytes.fromhex(match[2].decode()))

    fields = json.loads(re.sub(rb'("(?:traceId|spanId|parentSpanId)":")(\w+)', to_base64, line))
    return json_format.ParseDict(fields, BY_KEY[next(iter(fields), "resourceSpans")]())


def attributes(message):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in message.attributes}


@dataclass
class Item:
    """A span, a data point or a log record. Its protobuf fields read through."""

    name: str
    message: object
    resource: dict

    def __getattr__(self, field):
        return getattr(self.message, field)

    def __getitem__(self, key):
        return attributes(self.message)[key]

    def get(self, key):
        return attributes(self.message).get(key)

    @property
    def value(self):
        return getattr(self.message, self.message.WhichOneof("value"))

    @property
    def seconds(self):
        return (self.end_time_unix_nano - self.start_time_unix_nano) / 1e9


class Telemetry:
    requests = ()

    def _items(self, noun, field):
        for request in self.requests:
            for resource in getattr(request, f"resource_{noun}", ()):
                described = attributes(resource.resource)
                for scope in getattr(resource, f"scope_{noun}"):
                    for item in getattr(scope, field):
                        yield item, described

    def spans(self, name=None):
        found = [Item(span.name, span, resource) for span, resource in self._items("spans", "spans")]
        return sorted((s for s in found if name in (None, s.name)), key=lambda span: span.start_time_unix_nano)

    def span_count(self):
        return sum(1 for _ in self._items("spans", "spans"))

    def logs(self, name=None):
        found = [Item(record.event_name, record, resource) for record, resource in self._items("logs", "log_records")]
        return [record for record in found if name in (None, record.name)]

    def points(self, name, where=()):
        """The newest point of each series."""
        newest = {}
        for metric, resource in self._items("metrics", "metrics"):
            for point in getattr(metric, metric.WhichOneof("data")).data_points if metric.name == name else ():
                if dict(where).items() <= (attributes(point) | resource).items():
                    series = resource["service.instance.id"], frozenset(attributes(point).items())
                    if series not in newest or newest[series].time_unix_nano <= point.time_unix_nano:
                        newest[series] = Item(name, point, resource)
        return list(newest.values())

    def total(self, name, where=()):
        return sum(point.as_int or point.as_double for point in self.points(name, where))

    def value(self, name, where=()):
        """That of the one such series."""
        (point,) = self.points(name, where)
        return point.value

    def metric(self, name):
        return next(metric for metric, _ in self._items("metrics", "metrics") if metric.name == name)

    def steps(self, kind="train"):
        return self.total("ml.steps", {"ml.step.kind": kind})

    def trees(self, name="train.step"):
        """Each such span's descendants, written like `data forward optimizer(forward backward)`."""
        spans = self.spans()
        children = {}
        for span in spans:
            children.setdefault(span.parent_span_id, []).append(span)

        def inside(span):
            return " ".join(
                f"{child.name}({inside(child)})" if child.span_id in children else child.name
                for child in children.get(span.span_id, ())
            )

        return [inside(span) for span in spans if span.name == name]


class Stored(Telemetry):
    def __init__(self, *folders):
        files = sorted(file for folder in folders for file in Path(folder).rglob("*.jsonl"))
        lines = [line for file in files for line in file.read_bytes().splitlines(True)]
        self.requests = [parse_json(line) for line in lines if line.endswith(b"\n")]
