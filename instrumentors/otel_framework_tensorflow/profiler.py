"""Drives TensorFlow's profiler in a session of our own."""

import shutil
from pathlib import Path

from tensorflow.python.framework import errors
from tensorflow.python.profiler.internal import _pywrap_profiler

from otel_framework.instrumentor import Options, Profiler


class _Level(int):
    """TensorFlow 2.22 reads each option as a bool if it can, and then drops it for not being an integer."""

    def __bool__(self) -> bool:
        raise TypeError


class TensorFlowProfiler(Profiler):
    any_thread = True
    saving_factor = 6

    def __init__(self, device: str | None) -> None:
        self._device = device

    def levels(self) -> dict[str, tuple[int, ...]]:
        optional = (0,) if self._device else ()
        return {"host_tracer_level": (0, 1, 3), "python_tracer_level": (1,), "device_tracer_level": optional}

    def start(self, stem: Path, options: Options) -> bool:
        self._stem, self._session = stem, _pywrap_profiler.ProfilerSession()
        levels = {name: getattr(options, name) for name in self.levels()}
        if options.host_tracer_level == 2:  # it would leave out every operator that has been quick so far
            levels["host_tracer_level"] = 3
        try:
            self._session.start(str(stem), {name: _Level(level) for name, level in levels.items()})
        except errors.AlreadyExistsError:
            return False
        return True

    def stop(self, save: bool) -> Path:
        path = self._stem.with_suffix(".xplane.pb")
        if save:
            self._session.export_to_tb()  # three folders deep, under a name that the ranks of a host would share
            next(self._stem.rglob("*.xplane.pb")).rename(path)
            shutil.rmtree(self._stem)
        else:
            self._session.stop()
        return path
