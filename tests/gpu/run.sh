#!/bin/sh
# Runs the GPU checks without a network, and writes their results as JUnit XML.
# Usage: [PYTHON=python3.12] sh run.sh [RESULTS_FILE]
# That Python needs PyTorch for CUDA. Nothing is installed into it.
set -eu
kit=$(cd "$(dirname "$0")" && pwd)
results=$(realpath "${1:-gpu-results.xml}")
python=${PYTHON:-python3}
own=$(mktemp -d)
trap 'rm -rf "$own"' EXIT

"$python" -c 'import sys; sys.exit(0 if sys.version_info[:2] == (3, 12) else "The kit needs Python 3.12. Set PYTHON.")'
"$python" -m venv --without-pip "$own"
"$own/bin/python" "$(ls "$kit"/wheels/pip-*.whl)/pip" install --quiet --no-index --no-deps "$kit"/wheels/*.whl
# After the kit's own packages, so that those win.
"$python" -c 'import sys; print(*filter(None, sys.path), sep="\n")' > "$own/lib/python3.12/site-packages/machine.pth"

cd "$kit"
# An interrupted pytest still writes the results so far.
GPU_MAY_BE_ABSENT=1 PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 timeout --signal=INT --kill-after=15 435 \
    "$own/bin/python" -m pytest -c /dev/null --rootdir=. -p no:cacheprovider -v -rs --import-mode=importlib \
    -p xdist.plugin -n 8 --maxschedchunk=1 \
    -o "pythonpath=$kit/tests" -o junit_family=xunit1 --junitxml="$results" tests/gpu
