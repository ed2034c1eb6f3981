"""Turns the registry into measurements, with what the process's workers have added."""

import math
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from otel_framework import diagnostics
from otel_framework.names import Measurement, Metric
from otel_framework.stats import _registry
from otel_framework.stats._stat import Attributes, Definition, Snapshot, Stat, exportable
from otel_framework.stats._workers import Mirror, Mirrors


@dataclass
class _Series:
    definition: Definition
    workers: float = 0  # what they have added since it was last set
    peak: float = -math.inf
    set_at: int = 0
    latest: float = 0
    since: int = 0  # when a counter last started again


class Publisher:
    def __init__(
        self, folder_of: Callable[[int | None], Path], wake: Callable[[], None], drop: Callable[[str, int], None]
    ) -> None:
        """`folder_of` makes the folder for the workers of another process, or names this one's, given None."""
        self._folder_of, self._wake, self._drop = folder_of, wake, drop
        self._mirrors = Mirrors(folder_of(None))
        self._mirror: Mirror | None = None
        self._series: dict[tuple[str, Attributes], _Series] = {}
        self._mirrored: set[Stat] = set()
        self._refused = 0

    def listen(self) -> None:
        _registry.listener = self._first_update
        if any(stat._used for stat in list(_registry.stats.values())):  # before instrument()
            self._wake()

    def close(self) -> None:
        shutil.rmtree(self._mirrors.folder, ignore_errors=True)

    def has_work(self) -> bool:
        own = any(stat._used and stat not in self._mirrored for stat in list(_registry.stats.values()))
        return own or any(self._mirrors.folder.glob("*"))

    def _first_update(self, stat: Stat) -> None:
        with diagnostics.guard("publishing a stat"):
            multiprocessing = sys.modules.get("multiprocessing")
            process = multiprocessing and multiprocessing.current_process()
            if getattr(process, "_inheriting", False):
                _registry.await_update(stat)  # a spawned process does not know yet what it is
            elif multiprocessing and process and process.daemon and stat._callback is None:
                self._start_mirroring(stat, multiprocessing.parent_process().pid)
            else:
                self._wake()

    def _start_mirroring(self, stat: Stat, parent: int) -> None:
        try:
            self._mirror = self._mirror or Mirror(self._folder_of(parent))
            self._mirrored.add(stat)
            self._mirror.write(stat)
            stat._notify = self._write_through
        except OSError as error:
            diagnostics.log.info("a worker exports its own stats: %s", error)
            self._mirrored.discard(stat)
            self._wake()

    def _write_through(self, stat: Stat) -> None:
        assert self._mirror is not None
        try:
            self._mirror.write(stat)
        except OSError as error:
            stat._notify = None
            diagnostics.warn_once("worker stats", f"a worker cannot hand on its stats ({error.strerror})")

    def measurements(self) -> Iterator[Measurement]:
        """Runs the job's callbacks."""
        own = {key: self._read(stat) for key, stat in list(_registry.stats.items()) if self._publishes(stat)}
        for key, snapshot in own.items():
            series = self._series.setdefault(key, _Series(_registry.stats[key]._definition))
            if snapshot.set_at > series.set_at:
                series.workers, series.peak, series.set_at = 0, -math.inf, snapshot.set_at
        self._add_workers(own)
        if refused := _registry.refused - self._refused:
            self._refused += refused
            self._drop("stats", refused)
            diagnostics.warn_once("stats", f"there are over {_registry.SERIES:,} stats; newer ones are not published")
        for key, series in self._series.items():
            yield from self._measure(series, dict(key[1]), own.get(key))

    def _publishes(self, stat: Stat) -> bool:
        return stat._used and stat not in self._mirrored

    def _read(self, stat: Stat) -> Snapshot:
        if stat._callback is None:
            value, peak, set_at = stat._snapshot()
            return Snapshot(exportable(value), exportable(peak), set_at)
        try:
            return Snapshot(exportable(stat._call()), exportable(stat._peak), 0)
        except (Exception, SystemExit) as error:
            diagnostics.warn_once(
                "stat callback", f"the callback of {stat!r} failed ({error!r:.200}); its value is NaN"
            )
            return Snapshot(math.nan, exportable(stat._peak), 0)  # a backend would go on showing the last good one

    def _add_workers(self, own: dict[tuple[str, Attributes], Snapshot]) -> None:
        # Sets first, and in their order: the latest one wins, and the other workers' additions come on top.
        changes = sorted(self._mirrors.changes(), key=lambda each: (each[3].set_at == each[2].set_at, each[3].set_at))
        for definition, attributes, before, after in changes:
            key = definition.name, attributes
            if key not in self._series and len(self._series) >= _registry.SERIES:
                self._drop("stats", int(before != after))
                continue
            series = self._series.setdefault(key, _Series(definition))
            if after.set_at > series.set_at:
                series.workers, series.set_at = after.value - (own[key].value if key in own else 0), after.set_at
            elif after.set_at == before.set_at and after.value != before.value:
                series.workers += after.value - before.value
            if after.peak != before.peak:
                series.peak = max(series.peak, after.peak)

    def _measure(
        self, series: _Series, attributes: dict[str, str | int], own: Snapshot | None
    ) -> Iterator[Measurement]:
        name, _, unit, description, monotonic, has_peak = series.definition
        value = exportable(series.workers + (own.value if own else 0))
        if monotonic and value < series.latest:
            series.since = series.set_at
        series.latest, series.peak = value, max(series.peak, own.peak if own else value, value)
        metric = Metric(name, "counter" if monotonic else "updowncounter", unit, description)
        yield Measurement(metric, value, attributes, series.since)
        if has_peak and series.peak > -math.inf:
            yield Measurement(replace(metric, name=f"{name}.peak", instrument="gauge"), series.peak, attributes)
