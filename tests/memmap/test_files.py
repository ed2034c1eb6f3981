import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from otel_framework.memmap import mapfile
from otel_framework.memmap.figures import MapError
from otel_framework.memmap.logs import read_logs
from support.job import ROOT

SAMPLE = ROOT.parent / "shared/samples/ctest_log"
LOG = """\
7: Test command: /bin/echo "[Memory Usage (Byte)] gpu 0 : Reserved = 999999999999, Allocated = 1"
7: [Memory Usage (Byte)] gpu 0 : Reserved = 4096, Allocated = 1024
7: ok[Memory Usage (MB)] gpu 1 : Reserved = 367.5, Allocated = 241.834
7: [Memory Usage (MB)] gpu 2 : Reserved = 1.2e+01, Allocated = 1
Total Test time (real) =  12.50 sec
MAX_GPU_MEMORY_USE= 900
AVG_GPU_MEMORY_USE= 1000
"""
FIGURES = {"mem_reserved": 367.5 * 2**20, "mem_nvidia": 900, "time": 12.5}


@pytest.mark.skipif(not SAMPLE.is_dir(), reason="../shared/samples is absent")
def test_the_sample_of_paddles_logs(job):
    job.cli("memmap", "from-logs", SAMPLE, "-o", "new/map.json")
    written = json.loads((job.folder / "new/map.json").read_text())
    assert written == {"test_demo": {"mem_reserved": 2097152, "mem_nvidia": 1024, "time": 0.01}}


def test_logs_are_merged_and_their_faults_named(job):
    files = {
        "^a-gpu$.log": LOG,
        "^a-gpu$-gpu.log": "MAX_GPU_MEMORY_USE= 5000",
        "build.log": LOG,
        "^cut$.log": "Total Test time (real) = 1 sec\nMAX_GPU_MEMORY_USE= \n3\n",
        "^empty$.log": "",
        "map.json": '{"empty": {"time": 3}}',
    }
    for name, text in files.items():
        (job.folder / name).write_text(text)
    cut, empty = job.cli("memmap", "from-logs", ".", "-o", "map.json").stderr.splitlines()
    assert "^cut$.log, line 2: no mem_nvidia" in cut and "^empty$.log is skipped: no memory or time line" in empty
    assert mapfile.read(job.folder / "map.json") == {"a-gpu": FIGURES, "cut": {"time": 1}, "empty": {"time": 3}}


@pytest.mark.parametrize(
    "saved", [lambda log: "\ufeff" + log.replace("\n", "\r\n"), str.upper, lambda log: log.replace("\n", " \r\r")]
)
def test_a_log_as_people_save_it(tmp_path, saved):
    (tmp_path / "^a$.log").write_bytes(saved(LOG).encode() + b"\xff")
    problems = []
    assert (read_logs(tmp_path, problems), problems) == ({"a": FIGURES}, [])


def test_a_folder_without_logs_writes_nothing(job):
    assert (
        "no log file with a name like ^test_name$.log"
        in job.cli("memmap", "from-logs", ".", "-o", "map.json", code=1).stderr
    )
    assert not (job.folder / "map.json").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_map_as_people_save_it(tmp_path, encoding):
    (tmp_path / "map").write_text('\r\n{"é": {"MEM_NVIDIA": 1.0,\r\n"time": null, "Note": []}}', encoding=encoding)
    assert mapfile.read(tmp_path / "map") == {"é": {"mem_nvidia": 1, "Note": []}}


@pytest.mark.parametrize(
    "text", ["[]", '{"a": 1}', '{"a": {', *(f'{{"a": {{"time": {bad}}}}}' for bad in ("-1", "NaN", '"1"', "true"))]
)
def test_a_damaged_map_is_refused_and_kept(tmp_path, text):
    (file := tmp_path / "map").write_text(text)
    with pytest.raises(MapError, match="map is not a memory map"):
        mapfile.merge(file, {"b": {}})
    assert (list(tmp_path.iterdir()), file.read_text()) == ([file], text)


def test_merging_replaces_the_file_behind_a_link_and_keeps_its_mode(tmp_path):
    (real := tmp_path / "real").write_text("{}")
    real.chmod(0o600)
    (link := tmp_path / "link").symlink_to(real)
    with real.open() as reader:
        mapfile.merge(link, {"a": {"time": 1}})
        assert reader.read() == "{}"
    assert (mapfile.read(real), real.stat().st_mode & 0o777) == ({"a": {"time": 1}}, 0o600)
    with pytest.raises(MapError, match="not a regular file"):
        mapfile.merge(tmp_path, {})


def test_a_map_is_json_after_every_append(tmp_path):
    mapfile.merge(file := tmp_path / "map", tests := {})
    for number in range(150):
        tests[name := f'}}\n"{number % 140}' * (9000 if number == 70 else 9)] = {"time": number}
        mapfile.append(file, name, tests[name])
        assert json.loads(file.read_text()) == tests


def test_writers_at_once_lose_nothing(tmp_path):
    mapfile.merge(file := tmp_path / "map", {})

    def add(number):
        mapfile.append(file, str(number), {}) if number % 3 else mapfile.merge(file, {str(number): {}})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(90)))
    assert len(mapfile.read(file)) == 90
