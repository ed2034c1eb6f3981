"""How long to wait before a retry."""

import random

# Not the job's `random`, whose stream must not change, and which may have the same seed on every rank.
_random = random.SystemRandom()


def jittered(pause: float, asked: float = 0) -> float:
    """About `pause`, and never less than the receiver asked for. Ranks that failed together then retry apart."""
    return max(pause * _random.uniform(0.5, 1.5), asked * _random.uniform(1, 1.2))
