"""A short cut for a fast, regular loop: steps that repeat the two before them are added up without inference.

It gives the same totals as following each entry would, in a tenth of the time.
"""

from operator import add, itemgetter, sub
from typing import Any

from otel_framework.names import COMPILE
from otel_framework.recording.loop import Loop
from otel_framework.recording.step import Account

_shape = itemgetter(0, 2)  # an entry without its time
_time = itemgetter(1)


def skip_repeats(loop: Loop, entries: list[Any], at: int, limit: int, period: int) -> int:
    """The `period` entries before `at` made a step, as did those before them.

    Returns how many more are dealt with, of those before `limit`.
    """
    step = loop.last
    if step is None or step.troubled or loop.stack or loop.draft or loop.batches or loop.recorder.explicit:
        return 0
    if period != 2 * len(step.spans) or step.start != _time(entries[at - period]) or any(s[3] for s in step.spans):
        return 0  # it is more than a row of phases
    if COMPILE in step.times:
        return 0
    pattern, end = list(map(_shape, entries[at - period : at])), at - 2 * period
    while end + period <= limit and list(map(_shape, entries[end : end + period])) == pattern:
        end += period
    # The last repeat is left to inference, which has then to decide where it ends.
    if end - at < 4 * period:
        return 0
    times = list(map(_time, entries[at:end]))
    starts = times[::period]
    phases: dict[Account, list[int]] = {}
    for index, span in enumerate(step.spans):
        spent = list(map(sub, times[2 * index + 1 :: period], times[2 * index :: period]))
        phases[span[0]] = list(map(add, phases[span[0]], spent)) if span[0] in phases else spent
    step.end = starts[0]
    loop.close_last()
    return period * loop.recorder.count_repeats(step, list(map(sub, starts[1:], starts)), phases)
