"""What `opentelemetry-instrument` calls in the job: the distro, the configurator, and a hook after both."""

import importlib.util
import logging
import os
import sys
from importlib.metadata import EntryPoint
from typing import Any

from opentelemetry.instrumentation.distro import BaseDistro

from otel_framework import diagnostics

NAME = "otel_framework"
DISTRO, CONFIGURATOR = "OTEL_PYTHON_DISTRO", "OTEL_PYTHON_CONFIGURATOR"
SITECUSTOMIZE = "_OTEL_FRAMEWORK_SITECUSTOMIZE"

_STOCK_DEFAULTS = ("OTEL_TRACES_EXPORTER", "OTEL_METRICS_EXPORTER", "OTEL_LOGS_EXPORTER", "OTEL_EXPORTER_OTLP_PROTOCOL")


class Distro(BaseDistro):
    def _configure(self, **kwargs: Any) -> None:
        os.environ.setdefault(CONFIGURATOR, NAME)
        # It would warn of every other configurator that is installed.
        loader = logging.getLogger("opentelemetry.instrumentation.auto_instrumentation._load")
        loader.addFilter(lambda record: not str(record.msg).startswith("Configuration of %s not loaded"))

    def load_instrumentor(self, entry_point: EntryPoint, **kwargs: Any) -> None:
        """Stock loading gives up on all later instrumentors when one raises."""
        try:
            super().load_instrumentor(entry_point, **kwargs)
        except ModuleNotFoundError:
            raise  # its library is not installed, which the loader expects
        except Exception as error:
            message = f"the {entry_point.name} instrumentor failed ({error!r:.200}); the job goes on without it"
            diagnostics.warn_once(f"instrumentor {entry_point.name}", message, traceback=True)


class Configurator:
    def configure(self, **kwargs: Any) -> None:
        _start()


def take_over() -> None:
    """Runs whichever distro and configurator were chosen."""
    _start()
    if path := os.environ.get(SITECUSTOMIZE):
        _run_hidden_sitecustomize(path)


def _start() -> None:
    with diagnostics.guard("starting"):
        from otel_framework.distro import session

        if "opentelemetry.distro" in sys.modules:
            _forget_stock_defaults()
        session.start(replace_providers=True)


def _forget_stock_defaults() -> None:
    """The stock distro has pointed every signal at localhost, which the user did not ask for."""
    import psutil

    inherited = psutil.Process().environ()
    for variable in _STOCK_DEFAULTS:
        if variable not in inherited:
            os.environ.pop(variable, None)


def _run_hidden_sitecustomize(path: str) -> None:
    # Not in a child that runs another Python, or has another path, and so would not have found it.
    on_path = {os.path.abspath(entry) for entry in sys.path}
    folder = os.path.dirname(os.path.abspath(path))
    spec = importlib.util.spec_from_file_location("sitecustomize", path)
    if spec is not None and spec.loader is not None and on_path & {folder, os.path.dirname(folder)}:
        try:
            spec.loader.exec_module(importlib.util.module_from_spec(spec))
        except Exception as error:
            diagnostics.warn_once("sitecustomize", f"{path} failed ({error!r:.200})")
