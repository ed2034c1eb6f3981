"""The real Collector, Jaeger and Prometheus on loopback, with the shipped configuration files."""

import json
import os
import socket
import subprocess
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

from support.job import ROOT, wait_until

CONFIG = ROOT / "collector-config"
open_url = build_opener(ProxyHandler({})).open
_given_out = set()


def free_port():
    return int(free_address().rpartition(":")[2])


def free_address():
    """Below the range that outgoing connections draw from, so that it is still free after a restart."""
    for port in range(20000 + os.getpid() % 100 * 100, 32000):
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            if port not in _given_out:
                _given_out.add(port)
                return f"127.0.0.1:{port}"
    raise AssertionError("no free port")


def get(url, **parameters):
    with open_url(f"{url}?{urlencode(parameters, doseq=True)}", timeout=60) as reply:
        return json.load(reply)["data"]


class Server:
    def __init__(self, folder, program, arguments, variables, ready=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self._ready = folder, ready
        self._command = [Path(os.environ["SERVERS"], program), *arguments]
        self._variables = {name: str(value) for name, value in (variables | {"DATA_FOLDER": folder}).items()}
        self.start()

    def start(self):
        with (self.folder / "log").open("ab") as log:
            self._process = subprocess.Popen(self._command, env=self._variables, stdout=log, stderr=log)
        wait_until(self._answers)

    def _answers(self):
        assert self._process.poll() is None, self.log
        with suppress(OSError):
            return self._ready is None or open_url(self._ready, timeout=5).close() is None

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def stop(self, kill=True):
        self._process.kill() if kill else self._process.terminate()
        self._process.wait()


class Collector(Server):
    def __init__(self, folder, *files, **variables):
        addresses = {name: free_address() for name in ("GRPC_ADDRESS", "HTTP_ADDRESS", "HEALTH_ADDRESS")}
        self.grpc, self.http, health = (f"http://{address}" for address in addresses.values())
        arguments = [f"--config={CONFIG / file}" for file in files]
        super().__init__(
            folder, "otelcol", arguments, addresses | variables, None if "RUNS_FOLDER" in variables else health
        )

    def variables(self, protocol="http/protobuf"):
        endpoint = self.grpc if protocol == "grpc" else self.http
        return {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}


class Jaeger(Server):
    def __init__(self, folder):
        addresses = {name: free_address() for name in ("GRPC_ADDRESS", "QUERY_ADDRESS", "QUERY_GRPC_ADDRESS")}
        self.otlp, self.url = addresses["GRPC_ADDRESS"], f"http://{addresses['QUERY_ADDRESS']}"
        super().__init__(folder, "jaeger", [f"--config={CONFIG}/jaeger.yaml"], addresses, f"{self.url}/api/services")

    def traces(self, run, service="train", **tags):
        """As its search page asks for them."""
        tags = {"ml.run.id": run} | {key.replace("_", "."): str(value) for key, value in tags.items()}
        return get(f"{self.url}/api/traces", service=service, tags=json.dumps(tags), limit=10000) or []

    def span_ids(self, run):
        return sorted(span["spanID"] for trace in self.traces(run) for span in trace["spans"])


class Prometheus(Server):
    def __init__(self, folder):
        self.url = f"http://{(address := free_address())}"
        arguments = [
            f"--config.file={CONFIG}/prometheus.yaml",
            f"--storage.tsdb.path={folder}/data",
            "--web.enable-otlp-receiver",
            f"--web.listen-address={address}",
        ]
        super().__init__(folder, "prometheus", arguments, {}, f"{self.url}/-/ready")

    def values(self, query):
        return [float(series["value"][1]) for series in get(f"{self.url}/api/v1/query", query=query)["result"]]

    def steps(self, run):
        return self.values(f'last_over_time(ml_steps_total{{ml_run_id="{run}", ml_step_kind="train"}}[30d])')


class Stack:
    """What docker-compose.yml starts, but for Grafana."""

    def __init__(self, folder):
        self._folder, self._servers = folder, []

    def __enter__(self):
        try:
            self.jaeger = self.own(Jaeger(self._folder / "jaeger"))
            self.prometheus = self.own(Prometheus(self._folder / "prometheus"))
            self.backends = {"JAEGER_OTLP_ADDRESS": self.jaeger.otlp, "PROMETHEUS_URL": self.prometheus.url}
            self.collector = self.own(Collector(self._folder / "collector", "collector.yaml", **self.backends))
        except BaseException:
            self.__exit__()
            raise
        return self

    def own(self, server):
        self._servers.append(server)
        return server

    def events(self, run):
        lines = (self.collector.folder / "events.jsonl").read_text().splitlines(True)
        resources = (each for line in lines if line.endswith("\n") for each in json.loads(line)["resourceLogs"])
        ours = (each for each in resources if f'"{run}"' in json.dumps(each["resource"]))
        return sorted(log["eventName"] for each in ours for scope in each["scopeLogs"] for log in scope["logRecords"])

    def __exit__(self, *error):
        for server in self._servers:
            server.stop()
