"""The servers, with one Prometheus for each way in which prometheus.yaml can store histograms."""

import shutil

import yaml

from support.job import ROOT
from support.servers import CONFIG, Collector, Jaeger, Prometheus, Server, Stack, free_address

HISTOGRAMS = ("classic", "native")


class ComposedPrometheus(Prometheus):
    """Started with the compose file's flags. For `native`, its configuration is edited as docs/backends.md says."""

    def __init__(self, folder, histograms):
        self.url = f"http://{(address := free_address())}"
        config = shutil.copytree(CONFIG, folder / "config") / "prometheus.yaml"
        if histograms == "native":
            setting = "convert_histograms_to_nhcb: "
            config.write_text(config.read_text().replace(f"{setting}false", f"{setting}true"))
        flags = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]["prometheus"]["command"]
        flags = [flag for flag in flags if "=/" not in flag]
        flags += [f"--config.file={config}", f"--storage.tsdb.path={folder}/data", f"--web.listen-address={address}"]
        Server.__init__(self, folder, "prometheus", flags, {}, f"{self.url}/-/ready")


class ComposedStack(Stack):
    def __enter__(self):
        try:
            self.jaeger = self.own(Jaeger(self._folder / "jaeger"))
            self.storing = {way: self.own(ComposedPrometheus(self._folder / way, way)) for way in HISTOGRAMS}
            self.prometheus, second = self.storing.values()
            self.backends = {"JAEGER_OTLP_ADDRESS": self.jaeger.otlp, "PROMETHEUS_URL": self.prometheus.url}
            files = "collector.yaml", ROOT / "tests/backends/second-prometheus.yaml"
            self.collector = self.own(
                Collector(self._folder / "collector", *files, SECOND_PROMETHEUS_URL=second.url, **self.backends)
            )
        except BaseException:
            self.__exit__()
            raise
        return self
