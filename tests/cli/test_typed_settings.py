"""Settings and options as people type them."""

import os

import pytest
from click.testing import CliRunner

from otel_framework import settings
from otel_framework.cli import main, units


@pytest.fixture
def load(monkeypatch):
    for name in [name for name in os.environ if "OTEL_" in name]:
        monkeypatch.delenv(name)

    def with_one(name, text):
        monkeypatch.setenv(settings.DECLARATIONS[name].variable, text)
        chosen, problems = settings.load()
        return getattr(chosen, name), problems

    return with_one


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        *(("hang_seconds", text, 300) for text in ("300", "3e2", "5m", "5 Min", "300s", "4m60s", "300000ms")),
        ("hang_seconds", "1h", 3600),
        ("hang_seconds", "off", settings.LARGEST),
        ("metric_interval_ms", "90s", 90_000),
        ("metric_interval_ms", "250", 250),
        ("folder_mib", "1GiB", 1024),
        ("folder_mib", "500MB", 500e6 / 2**20),
        ("folder_mib", "0.5", 0.5),
        ("log_level", "WARN", "warning"),
        ("folder", "./off", "./off"),
    ],
)
def test_a_value(load, name, text, value):
    assert load(name, text) == (value, [])


@pytest.mark.parametrize("text", ["none", "off", "False"])
def test_the_ways_to_say_none(load, text):
    values = {"folder": None, "steps": "none", "calls_file": "none", "apis": "", "ignore": set(), "profiler_port": None}
    assert {name: load(name, text) for name in values} == {name: (value, []) for name, value in values.items()}


@pytest.mark.parametrize("text", ["0", "0s", "-5m", "5 parsecs", "1,5s", "s", "nan", "5s!"])
@pytest.mark.parametrize(
    ("name", "unit"), [("hang_seconds", "seconds"), ("metric_interval_ms", "milliseconds"), ("folder_mib", "MiB")]
)
def test_an_error_names_the_unit(load, name, unit, text):
    (problem,) = load(name, text)[1]
    assert f"is not a number of {unit} above 0" in problem


def test_options_take_units_too():
    assert (units.milliseconds("2s"), units.milliseconds("0"), units.gibibytes("512MiB")) == (2000, 0, 0.5)
    assert "is not a number of seconds" in CliRunner().invoke(main, ["import", "x", "--timeout", "1GiB"]).output
