"""Keras under a collective strategy: started in code, and sampled over TCP."""

import json
import time

import pytest

from otel_framework import profiler
from support.job import wait_until
from support.servers import free_port

pytestmark = pytest.mark.keras

SCRIPT = """
import os, sys
import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
import keras
from otel_framework import profiler

keras.utils.set_random_seed(0)
with strategy.scope():
    model = keras.Sequential([keras.Input((32,)), keras.layers.Dense(32), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
first = model.get_weights()
data = tf.data.Dataset.from_tensor_slices((tf.ones((64, 32)) / 32, tf.ones((64, 1)))).batch(8)

def fit():
    model.set_weights(first)
    return model.fit(data, verbose=0, shuffle=False).history["loss"][0]

losses = {fit()}
profiler.start("in code", profiler.Options(host_tracer_level=3))
losses.add(fit())
print(profiler.stop().name.partition(".")[2])
profiler.start_server(int(sys.argv[1]), token="secret")
while not os.path.exists("end"):
    losses.add(fit())
print(len(losses))
"""


def test_programmatic_mode_and_sampling_with_three_delays(job):
    port, logdir = free_port(), job.folder / "fetched"
    running = job.start(SCRIPT, str(port))
    asked = {}
    for delay_ms in (None, 1, 1000):
        asked[delay_ms] = time.time()
        options = profiler.Options(delay_ms=delay_ms)
        (file,) = profiler.trace(f"localhost:{port}", logdir, 30, options, token="secret", attempts=40)
        assert file in logdir.glob("plugins/profile/*/*.xplane.pb")
        assert b"MatMul" in file.read_bytes()
    wait_until(lambda: len(job.summary()["profiles"]) == 4)
    (job.folder / "end").touch()
    assert job.finish(running).stdout == "xplane.pb\n1\n"

    in_code, *sampled = job.summary()["profiles"]
    assert in_code["overview"]["steps"] == 8
    assert list((job.folder / "in code").glob("plugins/profile/*/*.xplane.pb"))
    for found in (in_code, *sampled):
        assert any("MatMul" in row["name"] for row in found["operators"])
        assert found["input_pipeline"]["stages"]
    assert sampled[-1]["started"] >= asked[1000] + 0.99
    imported = json.loads(job.cli("import", file, "--json").stdout)["profiles"][0]
    assert imported["operators"] == sampled[-1]["operators"]
