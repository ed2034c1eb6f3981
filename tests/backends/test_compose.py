"""What can be said of docker-compose.yml without running its containers."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from support.job import ROOT


@pytest.fixture(scope="module")
def services():
    command = [*shlex.split(os.environ["COMPOSE"]), "--profile=load", "config", "--format=json"]
    return json.loads(subprocess.check_output(command, cwd=ROOT))["services"]


def test_servers_are_pinned_checked_and_on_loopback(services):
    assert all(re.search(r":v?\d+\.\d+\.\d+", service["image"]) for service in services.values())
    servers = {name: service for name, service in services.items() if "ports" in service}
    assert sorted(servers) == ["collector", "grafana", "jaeger", "prometheus"]
    assert {port["host_ip"] for server in servers.values() for port in server["ports"]} == {"127.0.0.1"}
    for server in servers.values():
        assert server["healthcheck"]["test"]
        assert any(volume["type"] == "volume" and not volume.get("read_only") for volume in server["volumes"])


def test_the_health_checks_use_no_proxy_and_visitors_are_viewers(services):
    checks = [service["healthcheck"]["test"] for service in services.values() if "healthcheck" in service]
    assert [check[2:4] for check in checks] == [["-Y", "off"]] * 4
    assert services["grafana"]["environment"]["GF_AUTH_ANONYMOUS_ORG_ROLE"] == "Viewer"


def test_the_files_that_it_names_are_mounted(services):
    named = 0
    for service in services.values():
        mounts = {volume["target"]: volume["source"] for volume in service["volumes"] if volume["type"] == "bind"}
        for path in re.findall(r'/etc/[^"]+', json.dumps([service["command"], service.get("environment")])):
            folder, _, file = path.rpartition("/")
            named += 1
            assert Path(mounts[folder], file).is_file()
    assert named == 5


def test_the_images_are_the_releases_that_are_tested(services):
    def source(server, module):
        listed = ["go", "list", "-m", "-f", "{{.Version}} {{.Dir}}", module]
        return subprocess.check_output(listed, cwd=Path(os.environ["SERVERS"], server), text=True).split()

    tags = {name: service["image"].rpartition(":")[2] for name, service in services.items()}
    collector, _ = source("collector", "go.opentelemetry.io/collector/otelcol")
    assert f"v{tags['collector']}" == f"v{tags['load-runs']}" == collector
    _, folder = source("prometheus.source", "github.com/prometheus/prometheus")
    assert tags["prometheus"] == f"v{Path(folder, 'VERSION').read_text().strip()}"
    version, _ = source("jaeger.source", "github.com/jaegertracing/jaeger")
    assert tags["jaeger"] == f"2.{int(version.split('.')[1]) - 63}.0"  # 1.63 and 2.0 came out together, and so on
