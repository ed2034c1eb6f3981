import json
import signal

import pytest

from support.job import BIN
from support.suite import MIB, about

SPIKE_AND_LEAK = """
def test_spike():
    take(300)

def test_small():
    take(1)

def test_leak():
    kept.append(take(100))

def test_after():
    time.sleep(0.05)
"""


def host(tests):
    return {name: (figures["mem_host_peak"], figures["mem_host_retained"]) for name, figures in tests.items()}


def expected(**mib):
    return {name: tuple(map(about, sizes)) for name, sizes in mib.items()}


@pytest.mark.parametrize("workers", ["0", "2"])
def test_a_spike_a_small_test_and_a_leak(suite, workers):
    tests = suite.measure(SPIKE_AND_LEAK, "-n", workers, CUDA_VISIBLE_DEVICES="")
    assert host(tests) == expected(spike=(300, 0), small=(1, 0), leak=(100, 100), after=(0, 0))
    assert set(tests["spike"]) == {"mem_host_peak", "mem_host_retained", "time"}
    assert tests["after"]["time"] >= 0.05
    heaviest, leakiest = suite.result.stdout.partition("highest host peak\n")[2].split(
        "most retained (possible leaks)\n"
    )
    assert heaviest.index("test_spike") < heaviest.index("test_leak")
    assert "test_leak" in leakiest and "test_spike" not in leakiest


def test_the_plugins_collections_are_not_in_a_tests_time(suite):
    tests = suite.measure("""
        import _pytest.timing, gc
        from otel_framework.memmap import plugin

        # Each of the plugin's collections seems to take an hour.
        hours, now = [], time.perf_counter
        gc.disable()
        gc.callbacks.append(lambda phase, _: hours.append(1800))
        _pytest.timing.perf_counter = plugin.perf_counter = lambda: now() + sum(hours)

        @pytest.fixture(scope="module")
        def shared():
            pass

        def test_first(shared):
            assert hours

        def test_last(shared):
            kept.append(take(30))
            time.sleep(0.05)
    """)
    assert tests["first"]["time"] < 1800 > tests["last"]["time"] >= 0.05


def test_children_count_once_and_only_for_their_test(suite):
    tests = suite.measure("""
        import multiprocessing

        ballast = take(150)

        def child(source):
            return subprocess.Popen([sys.executable, "-Sc", source], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

        def test_brief():
            child("b'x' * (200 << 20)").communicate()

        def test_smaller_than_the_last_and_than_pytest():
            os.system(f"{sys.executable} -Sc 'bytes([1]) * (80 << 20)'; true")

        def test_together():
            pair = [child("held = b'x' * (60 << 20); print(flush=True); input()") for _ in range(2)]
            [each.stdout.readline() for each in pair]
            time.sleep(0.05)
            [each.communicate(b"\\n") for each in pair]

        def test_in_turn():
            take(90)
            child("b'x' * (60 << 20)").communicate()

        def test_forked():
            process = multiprocessing.get_context("fork").Process(target=lambda: (take(70), time.sleep(0.05)))
            process.start()
            process.join()

        def test_many_tiny():
            for _ in range(100):
                subprocess.run(["true"])

        def test_left_running():
            kept.append(child("held = b'x' * (60 << 20); print(flush=True); input()"))
            kept[0].stdout.readline()

        def test_beside_it():
            time.sleep(0.02)
    """)
    assert host(tests) == expected(
        brief=(208, 0),
        smaller_than_the_last_and_than_pytest=(88, 0),
        together=(136, 0),
        in_turn=(90, 0),
        forked=(70, 0),
        many_tiny=(0, 0),
        left_running=(68, 68),
        beside_it=(0, 0),
    )


def test_what_pytest_and_python_hold_on_to_is_no_leak(suite):
    source = """
        @pytest.fixture
        def own():
            return take(60)

        @pytest.fixture(scope="session")
        def shared():
            return take(120)

        garbage = [take(80)]
        garbage.append(garbage)

        def pytest_generate_tests():
            globals().pop("garbage", None)

        def test_leak_after_an_import_that_left_garbage():
            kept.append(take(50))

        def test_fixture(own):
            pass

        def test_cycle():
            cycle = [take(60)]
            cycle.append(cycle)

        def test_fails():
            local = take(60)
            raise ValueError(len(local))

        @pytest.mark.parametrize("turn", "ab")
        def test_heap(turn):
            pieces = [b"x" * 50_000 + bytes(1) for _ in range(1250)]
            kept.append(b"x" * 60_000 + bytes(1))

        def test_first(shared):
            pass

        def test_last(shared, own):
            kept.append(take(50))
    """
    assert host(suite.measure(source, code=1)) == expected(
        leak_after_an_import_that_left_garbage=(50, 50),
        fixture=(60, 0),
        cycle=(60, 0),
        fails=(60, 0),
        **{"heap[a]": (60, 0), "heap[b]": (60, 0)},
        first=(0, 0),
        last=(110, 50),
    )


@pytest.mark.parametrize(
    ("crash", "workers", "code"),
    [
        ("import ctypes; ctypes.string_at(0)", "0", -signal.SIGSEGV),
        ("os._exit(3)", "0", 3),
        ("os.killpg(0, 9)", "0", -signal.SIGKILL),
        ("os.kill(os.getpid(), 9)", "1", 1),
    ],
)
def test_a_crash_leaves_the_other_results(suite, crash, workers, code):
    suite.file.write_text('{"older": {"time": 1}, "test_it.py::test_before[0]": {"time": 99}}')
    source = f"""
        @pytest.mark.parametrize("number", range(100))
        def test_before(number): pass
        def test_crash(): {crash}
        def test_after(): pass
    """
    tests = suite.measure(source, "-n", workers, code=code)
    assert set(tests) == {"older", *(f"before[{number}]" for number in range(100)), *["after"] * int(workers)}
    assert tests["before[0]"]["time"] < 99


def test_a_run_is_merged_and_its_ids_can_be_run_again(suite):
    earlier = {"other": {"mem_nvidia": 5, "owner": "me"}, "test_it.py::test_skipped": {"time": 7}}
    suite.file.write_text(json.dumps(earlier))
    source = """
        @pytest.mark.xdist_group("g")
        @pytest.mark.parametrize("text", ["it's a@b", "é\\n$(x)"])
        def test_odd(text, tmp_path):
            os.chdir(tmp_path)

        def test_skipped():
            pytest.skip()
    """
    tests = suite.measure(source, "-n1", "--dist=loadgroup")
    assert (tests.pop("other"), tests.pop("skipped")) == tuple(earlier.values())
    assert len(tests) == 2 and suite.file.read_text().endswith("}\n}\n")

    ids = suite.job.cli("memmap", "pack", "map.json", "--budget=1GiB", "--key=mem_host_peak", "--format=pytest").stdout
    (suite.job.folder / "ids").write_text(ids.splitlines()[0])
    rerun = suite.job.begin(["xargs", "-a", "ids", "-L1", BIN / "pytest", "-q"], {})
    assert "2 passed" in suite.job.finish(rerun).stdout


def test_a_damaged_map_stops_the_run_and_is_kept(suite):
    suite.write("def test_it(): open('ran', 'w')")
    suite.file.write_text('{"a": {"time": 1}, "b"')
    (line,) = suite.run("--otel-memmap=map.json", code=4).stderr.strip().splitlines()
    assert "map.json is not a memory map" in line and "line 1" in line
    assert suite.file.read_text() == '{"a": {"time": 1}, "b"' and not (suite.job.folder / "ran").exists()


def test_a_map_that_is_damaged_meanwhile_fails_the_run(suite):
    suite.write("def test_it(): open('map.json', 'w').write('mine')")
    assert "the map was not written" in suite.run("--otel-memmap=map.json", code=4).stdout
    assert suite.file.read_text() == "mine"


def test_unasked_it_loads_and_hooks_nothing(suite, receiver):
    suite.write("""
        def test_it(request):
            assert [name for name in sys.modules if "otel" in name or "opentel" in name] == ["otel_framework_pytest"]
            manager = request.config.pluginmanager
            hooks = {hook.name for hook in manager.get_hookcallers(manager.get_plugin("otel_framework"))}
            assert hooks == {"pytest_addoption", "pytest_configure", "pytest_collection_finish"}
    """)
    assert "memory" not in suite.run(**receiver.variables("http/protobuf")).stdout


def test_the_driver_gives_each_tests_gpu_memory(suite, driver):
    tests = suite.measure("""
        from fake_driver import hold, holding

        def test_spike():
            with holding(5000):
                time.sleep(0.1)

        def test_cpu():
            assert not {"torch", "paddle", "tensorflow", "jax"} & sys.modules.keys()

        def test_with_a_child_and_two_gpus():
            child = "import fake_driver, time\\nwith fake_driver.holding(700): time.sleep(0.1)"
            with holding(300), holding(900, device=1):
                subprocess.run([sys.executable, "-c", child], check=True)

        def test_in_a_container():
            os.symlink("2000", os.path.join(os.environ["STUB_PROCESSES"], "0-5000000"))

        def test_brief_beside_a_stranger():
            hold(64)
    """)
    assert {name: figures.get("mem_nvidia") for name, figures in tests.items()} == {
        "spike": 5000,
        "cpu": 0,
        "with_a_child_and_two_gpus": 1000,
        "in_a_container": None,
        "brief_beside_a_stranger": 64,
    }
    assert "highest GPU peak" in suite.result.stdout


@pytest.mark.paddle
def test_paddles_host_allocator(suite):
    tests = suite.measure("""
        import paddle

        def tensor(mib):
            return paddle.ones([mib << 18])

        @pytest.fixture(scope="module")
        def weights():
            return tensor(30)

        def test_spike():
            tensor(300)

        def test_small():
            tensor(1)

        def test_leak():
            kept.append(tensor(100))

        def test_after():
            tensor(2)

        @pytest.mark.parametrize("turn", "ab")
        def test_shared(weights, turn):
            tensor(10)
    """)
    sizes = {"spike": 300, "small": 1, "leak": 100, "after": 2, "shared[a]": 40, "shared[b]": 40}
    assert {name: figures["mem_reserved"] / MIB for name, figures in tests.items()} == pytest.approx(sizes, abs=0.1)


@pytest.mark.torch
def test_a_cache_or_a_leak_on_the_gpu_is_not_inherited(suite, driver):
    tests = suite.measure("""
        import fake_cuda, fake_driver, torch

        CONTEXT = 400
        pool = {"live": 0, "current": 0, "peak": 0}

        def reserve(mib):
            pool.update(current=mib, peak=max(mib, pool["peak"]))
            fake_driver.hold(CONTEXT + mib, device=1)

        vars(torch.cuda).update(
            memory_stats_as_nested_dict=lambda _: {"reserved_bytes": {"all": {k: v << 20 for k, v in pool.items()}}},
            empty_cache=lambda: reserve(pool["live"]),
            reset_peak_memory_stats=lambda index: pool.update(peak=pool["current"]),
        )

        def test_cached():
            reserve(8000)

        def test_too_brief_to_sample():
            pool["peak"] = 3000

        def test_leak():
            pool["live"] = 1000
            reserve(1500)

        def test_after():
            reserve(1000 + 20)
    """)
    sizes = {"cached": 8000, "too_brief_to_sample": 3000, "leak": 1500, "after": 20}
    assert {name: (each["mem_reserved"], each["mem_nvidia"]) for name, each in tests.items()} == {
        name: (mib * MIB, mib + 400) for name, mib in sizes.items()
    }


def test_a_shared_fixture_is_left_out_whenever_it_is_asked_for(suite):
    source = """
        @pytest.fixture(scope="module")
        def late():
            return take(150)

        @pytest.fixture(scope="module")
        def after_another():
            return take(50)

        @pytest.fixture
        def own(request):
            held = take(100)
            yield request.getfixturevalue("after_another")

        def test_asks_late(request):
            request.getfixturevalue("late")

        def test_asks_from_a_fixture(own):
            pass
    """
    assert host(suite.measure(source)) == expected(asks_late=(0, 0), asks_from_a_fixture=(100, 0))
