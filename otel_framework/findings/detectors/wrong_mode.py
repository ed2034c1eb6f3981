"""A model that was left in evaluation mode, and is trained on in that."""

from otel_framework.findings.finding import Detector, at_once
from otel_framework.findings.suspicions import from_signs, why_not_inspected
from otel_framework.snapshot.learning import Suspicion

KIND = "wrong_mode"
LEAST_UPDATES = 5


def describe(signs: Suspicion) -> tuple[str, str]:
    message = (
        f"Since step {signs.first_step:,}, {signs.subject} has been trained in evaluation mode, which changes what its "
        f"{signs.detail} layer does. It was in training mode before it was evaluated."
    )
    return message, "Call model.train() after each evaluation."


DETECTOR = Detector(
    KIND,
    26,
    f"After an evaluation, a model with dropout or batch norm made {LEAST_UPDATES} updates in evaluation mode.",
    from_signs(KIND, LEAST_UPDATES, describe),
    is_confirmed=at_once,
    looks_for="training in evaluation mode",
    why_unchecked=why_not_inspected,
)
