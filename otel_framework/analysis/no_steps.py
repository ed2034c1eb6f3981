"""Says why a process counted no training step."""

from collections import Counter

from otel_framework import wording
from otel_framework.names import BACKWARD, COMPUTE, FORWARD, OPTIMIZER
from otel_framework.snapshot.process import RUNNING, Snapshot

STILL_STARTING, ENDED_EARLY = "the job is still starting", "the job ended before its first update"
NO_FRAMEWORK = "the job imported no supported framework, or its instrumentor is disabled"


def is_starting(process: Snapshot) -> bool:
    """Or was, when it was killed. No model has run, so nothing is wrong with how its steps are found."""
    calls = (hook.calls for each in process.frameworks for hook in each.hooks if hook.purpose in (FORWARD, COMPUTE))
    return process.may_train and process.ending is None and not any(calls)


def why_no_steps(process: Snapshot) -> str:
    hooks = [hook for framework in process.frameworks for hook in framework.hooks]
    calls: Counter[str] = Counter()
    for hook in hooks:
        calls[hook.purpose] += hook.calls
    if process.imported:
        return "the profile has no step marks with times"
    if process.ending is not None and process.ending.exception is not None:
        return ENDED_EARLY
    if is_starting(process):
        return STILL_STARTING if process.status == RUNNING else ENDED_EARLY
    if not process.frameworks:
        return NO_FRAMEWORK
    if broken := [hook for hook in hooks if hook.purpose == OPTIMIZER and hook.state == "skipped"]:
        return f"the hook on {broken[0].target} is off ({broken[0].reason})"
    if calls[BACKWARD]:
        passes = wording.count(calls[BACKWARD], "backward pass")
        if process.status == RUNNING:
            return f"there has been no update yet, after {passes}"
        return f"no update of the weights followed {passes}"
    if calls[COMPUTE] and not process.totals.eval.steps:
        return (
            f"{wording.count(calls[COMPUTE], 'compiled call')} ran, but none was found to update the model; "
            "OTEL_FRAMEWORK_STEP_FUNCTION can name the function that does"
        )
    if process.totals.eval.steps:
        return "the job only evaluated"
    if calls[FORWARD]:
        return f"{wording.count(calls[FORWARD], 'forward pass')} ran, but no backward pass or optimizer update"
    return f"no model, backward pass or optimizer of {' or '.join(each.name for each in process.frameworks)} ran"
