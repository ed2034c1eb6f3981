"""Real profiles from ../shared/samples, against sums made straight from the files and against other tools."""

import csv
import gzip
import json
import shutil
import sqlite3
import struct
from collections import Counter
from contextlib import closing

import msgspec
import pytest
from click.testing import CliRunner

from otel_framework.cli import main
from otel_framework.report.profiles import views
from otel_framework.runs.profile import Profile
from support.job import ROOT

SAMPLES = ROOT.parent / "shared" / "samples"
FOLDERS = ("kineto", "paddle_trace", "mindspore_cpu", "xplane", "msprof")
NO_PROFILE = ("SOURCES", "LICENSE", "cpu_framework")
FILES = [f for name in FOLDERS for f in sorted(SAMPLES.glob(f"{name}/**/*.*")) if not f.name.startswith(NO_PROFILE)]

pytestmark = pytest.mark.skipif(not SAMPLES.is_dir(), reason="../shared/samples is absent")


@pytest.fixture
def imported(tmp_path):
    def run(path):
        result = CliRunner().invoke(
            main, ["import", str(SAMPLES / path), "--json"], env={"OTEL_FRAMEWORK_DIR": str(tmp_path / "otel-runs")}
        )
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)["profiles"][0]

    return run


def sums(pairs):
    counts, times = Counter(), Counter()
    for name, time in pairs:
        counts[name] += 1
        times[name] += float(time)
    return {name: (count, pytest.approx(times[name], abs=1e-4)) for name, count in counts.items()}


def by_name(rows, **where):
    return {row["name"]: (row["count"], row["total_us"]) for row in rows if where.items() <= row.items()}


def in_all(rows):
    return sum(row["count"] for row in rows), pytest.approx(sum(row["total_us"] for row in rows), abs=1e-4)


def table(name):
    return list(csv.DictReader((SAMPLES / "msprof" / name).read_text().splitlines()))


@pytest.mark.parametrize("file", FILES, ids=lambda file: str(file.relative_to(SAMPLES)))
def test_every_file_imports_and_can_be_drawn(imported, tmp_path, file):
    found = imported(file)
    assert found["operators"] or found["communication"] or found["overview"]["steps"]
    for arguments in (["summary"], ["report", "-o", str(tmp_path / "report.html")]):
        assert (
            CliRunner().invoke(main, [*arguments, str(tmp_path / "otel-runs")], catch_exceptions=False).exit_code == 0
        )


@pytest.mark.parametrize("file", [file for file in FILES if file.suffix == ".gz"], ids=lambda file: file.name)
def test_kineto(imported, file):
    events, found = json.loads(gzip.decompress(file.read_bytes()))["traceEvents"], imported(file)
    for view, category in (("kernels", "kernel"), ("operators", "cpu_op")):
        assert by_name(found[view]) == sums(
            (each["name"], each["dur"]) for each in events if each.get("cat") == category
        )
    assert sum(part["share"] for part in found["overview"]["parts"]) == pytest.approx(1, abs=1e-4)
    assert 1.6e9 < found["started"] < 1.8e9


def test_the_known_totals(imported):
    assert in_all(imported("kineto/alexnet.json.gz")["kernels"]) == (79, 10_692)
    assert in_all(imported("msprof/level1_text/kernel_details.csv")["kernels"]) == (191, 114_865.613)


def test_paddle_and_mindspore(imported):
    paddle = imported("paddle_trace")
    assert (paddle["overview"]["steps"], by_name(paddle["operators"])["matmul dygraph"]) == (2, (2, 162.454 + 41.117))
    for path in ("", "FRAMEWORK", "FRAMEWORK/cpu_op_type_info_0.csv"):
        assert by_name(imported(f"mindspore_cpu/{path}")["operators"])["MatMul"] == (
            6,
            pytest.approx(12_989.2, abs=0.1),
        )


def test_msprofs_text_agrees_with_its_own_totals(imported):
    found, (step,) = imported("msprof/level1_text"), table("level1_text/step_trace_time.csv")
    assert by_name(found["kernels"]) == sums(
        (row["Name"], row["Duration(us)"]) for row in table("level1_text/kernel_details.csv")
    )
    assert by_name(imported("msprof/op_summary_1.csv")["kernels"]) == sums(
        (row["Op Name"], row["Task Duration(us)"]) for row in table("op_summary_1.csv")
    )
    on_device = by_name(found["operators"], on="device")
    assert on_device["TransData"] == (57, pytest.approx(1423.208, abs=0.01))
    parts = {part["name"]: part["total_us"] for part in found["overview"]["parts"]}
    stated = {"device compute": "Computing", "communication": "Communication(Not Overlapped)", "other": "Free"}
    assert parts == pytest.approx({name: float(step[column]) for name, column in stated.items()}, abs=1)
    (exchange,) = found["communication"]["operations"]
    assert (exchange["count"], exchange["total_us"]) == (4, pytest.approx(float(step["Communication"]), abs=1))
    text = json.loads((SAMPLES / "msprof/level1_text/communication.json").read_text())["step50"]["collective"]
    assert exchange["bytes"] / 1e6 == pytest.approx(
        text["Total Op Info"]["Communication Bandwidth Info"]["HCCS"]["Transit Size(MB)"]
    )
    outward = [link["bytes"] for link in found["communication"]["links"] if link["transport"] == "HCCS"]
    assert sum(outward) == pytest.approx(exchange["bytes"])


def test_totals_without_own_times_have_no_such_column_and_bars_of_their_total(imported):
    profile = msgspec.convert(imported("msprof/level1_text"), Profile)
    (host,) = [view for view in views(profile, 10) if view.title == "Operators on the host"]
    assert (host.headings, host.rows[0][1]) == (("count", "total", "operator"), 1)


def test_msprofs_databases_and_timeline(imported):
    found = imported("msprof/level1_db")
    with closing(sqlite3.connect(f"file:{SAMPLES}/msprof/level1_db/analysis.db?immutable=1", uri=True)) as db:
        computing, exchanging = db.execute("SELECT computing, communication FROM StepTraceTime").fetchone()
    assert in_all(found["kernels"])[0] == 187 + 4
    assert sum(row["total_us"] for row in found["kernels"]) == pytest.approx(computing + exchanging, abs=1)
    assert (len(found["communication"]["links"]), found["overview"]["steps"]) == (8, 1)
    events = json.loads((SAMPLES / "msprof/level0_text/trace_view.json").read_text())
    stated = sum(each["dur"] for each in events if each.get("name") in ("Computing", "Communication") and "dur" in each)
    assert sum(row["total_us"] for row in imported("msprof/level0_text")["kernels"]) == pytest.approx(stated, abs=1)


def test_an_imported_run_is_sent_like_any_other(job, receiver):
    job.cli("import", SAMPLES / "kineto/mi250_minitoy_train_ROCm6_2_kineto.json.gz")
    job.cli("send", "--endpoint", receiver.http)
    assert receiver.steps() == job.summary()["steps"] == 1  # of the file's two, the second is empty
    assert "aten::linear(aten::t(aten::transpose(aten::as_strided)) aten::addmm(" in receiver.trees()[0]
    assert sum(span.get("ml.profile.kind") == "kernel" for span in receiver.spans()) == 14


@pytest.mark.parametrize("file", [file for file in FILES if file.stat().st_size > 5000], ids=lambda file: file.name)
def test_a_truncated_file_names_its_fault_and_leaves_no_run(tmp_path, file):
    (cut := tmp_path / file.name).write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    result = CliRunner().invoke(main, ["import", str(cut)], env={"OTEL_FRAMEWORK_DIR": str(tmp_path / "runs")})
    assert (result.exit_code, result.output.count("\n")) == (1, 1)
    assert f"{file.name} is cut short: " in result.output
    assert not list(tmp_path.glob("runs/*"))


@pytest.mark.tensorflow
def test_xplane_agrees_with_tensorflows_converter(imported, tmp_path):
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.unknown_fields import UnknownFieldSet
    from tensorflow.python.profiler.internal._pywrap_profiler_plugin import xspace_to_tools_data

    def converted(name, tool):
        (folder := tmp_path / name).mkdir(exist_ok=True)  # it leaves a cache beside the file
        return xspace_to_tools_data([shutil.copy(SAMPLES / "xplane" / name, folder)], tool, {})[0]

    def rows(name, tool):
        found = json.loads(converted(name, tool))
        found = found[0] if isinstance(found, list) else found
        return [
            {column["id"]: cell["v"] for column, cell in zip(found["cols"], row["c"], strict=False)}
            for row in found["rows"]
        ]

    def fields(content):
        return {each.field_number: each.data for each in UnknownFieldSet(Empty.FromString(content))}

    def doubles(content):
        return [struct.unpack("d", struct.pack("Q", bits))[0] for bits in fields(content).values()]

    cpu, gpu = "tf222_cpu.xplane.pb", "mi300_jax_conv.xplane.pb"
    for name, on, least in ((cpu, "host", 16), (gpu, "device", 3)):
        theirs = {
            row["operation"]: (
                # On a device it misses one call of 80, whose first kernel names no operator.
                pytest.approx(row["occurrences"], abs=int(on == "device")),
                pytest.approx(row["total_time"]),
                pytest.approx(row["total_self_time"]),
            )
            for row in rows(name, "framework_op_stats")
            if row["host_or_device"].lower() == on and row["type"] != "IDLE"
        }
        ours = (row for row in imported(f"xplane/{name}")["operators"] if not row["name"].startswith("eager/"))
        assert {row["name"]: (row["count"], row["total_us"], row["self_us"]) for row in ours} == theirs
        assert len(theirs) == least

    counts, times = Counter(), Counter()
    for row in rows(gpu, "kernel_stats"):
        counts[row["kernel_name"]] += row["occurrences"]
        times[row["kernel_name"]] += row["total_duration_us"]
    assert by_name(imported(f"xplane/{gpu}")["kernels"]) == {
        name: (n, pytest.approx(times[name])) for name, n in counts.items()
    }

    found, analysis = imported(f"xplane/{cpu}"), fields(converted(cpu, "input_pipeline_analyzer"))
    assert [us / 1000 for us in found["overview"]["step_us"].values()] == pytest.approx(doubles(analysis[2]), rel=1e-5)
    percents = [100 * step["wait_us"] / step["duration_us"] for step in found["input_pipeline"]["steps"]]
    mean, _, least, most = doubles(analysis[3])
    assert [sum(percents) / 3, min(percents), max(percents)] == pytest.approx([mean, least, most], abs=0.01)
