"""Imported by `opentelemetry-instrument` alone, just before it executes the job.

Each `OTEL_` name here becomes one of its flags. An error here would stop the job from starting.
"""

import os
import sys

from otel_framework.distro.entry_points import CONFIGURATOR, DISTRO, NAME, SITECUSTOMIZE
from otel_framework.settings import DECLARATIONS

# The standard ones are flags already, and a repeated flag is fatal.
globals().update({d.variable: d.variable for d in DECLARATIONS.values() if d.variable.startswith("OTEL_FRAMEWORK_")})

# Of several distros, the one that the file system lists first would win.
if DISTRO not in os.environ and CONFIGURATOR not in os.environ:
    os.environ[DISTRO] = os.environ[CONFIGURATOR] = NAME

# The launcher's own sitecustomize is about to hide this one from the job.
_hidden = getattr(sys.modules.get("sitecustomize"), "__file__", None)
if _hidden and "auto_instrumentation" not in _hidden:
    os.environ[SITECUSTOMIZE] = _hidden
