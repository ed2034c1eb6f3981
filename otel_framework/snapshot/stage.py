"""The stages of a process's life."""

from enum import Enum


class Stage(Enum):
    """How far a process is through its life. `distro.lifecycle` says when it moves from one to the next."""

    STARTING = "starting"
    STEPPING = "stepping"
    AFTER_LAST_STEP = "after_last_step"
    ENDED = "ended"
