"""The makers' published peaks for dense 16-bit matrix arithmetic, without sparsity."""

import re

# In TFLOP/s, by a pattern for the product's name. The first that matches counts.
PEAKS = {
    r"GB200": 2500,
    r"B200": 2250,
    r"H[128]00 NVL": 835,
    r"H[18]00 PCIe": 756,
    r"G?H[128]00": 989,
    r"A[18]00": 312,
    r"L40S": 362,
    r"L40": 181,
    r"L4": 121,
    r"A40": 149.7,
    r"A30": 165,
    r"A10": 125,
    r"V100-PCIE": 112,
    r"V100": 125,
    r"T4": 65,
    r"MI3(00|25)X": 1307,
}


def peak_flops(device: str | None) -> float | None:
    """None for a MIG instance too, which has only a part of its card."""
    if not device or "MIG" in device:
        return None
    return next((peak * 1e12 for pattern, peak in PEAKS.items() if re.search(rf"\b{pattern}\b", device)), None)
