"""The least framework with a profiler, so that captures can be tested without a real one's start-up."""

import json
import os
import threading
import time

import otel_framework
from otel_framework.distro import session
from otel_framework.instrumentor import Framework, Profiler


class Toy(Framework, Profiler):
    name = "toy"
    recorded = None

    def attach(self, hooks):
        pass

    def profiler(self):
        return self

    def start(self, stem, options):
        assert not os.path.exists("broken"), "no licence"
        self.path, self.recorded, self.thread = stem.with_suffix(".trace.json"), [], threading.current_thread()
        open("on", "w").close()
        return True

    def stop(self, save):
        assert self.thread is threading.current_thread()
        recorded, self.recorded = self.recorded, None
        time.sleep(float(os.environ.get("SAVING_SECONDS", 0)))
        if save:
            self.path.write_text(json.dumps([{"ph": "M", "name": "toy"}, *recorded]))
        os.unlink("on")
        return self.path


def step():
    with otel_framework.step(), otel_framework.phase("forward"):
        start = time.time()
        time.sleep(0.002)
        if toy.recorded is not None:
            toy.recorded.append({"ph": "X", "cat": "cpu_op", "name": "multiply", "ts": start * 1e6, "dur": 2000})


def train_until_the_end():
    while not os.path.exists("end"):
        step()


otel_framework.instrument()
session.start().attach(toy := Toy(), "")
