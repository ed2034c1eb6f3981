"""Numbers as people read them."""


def duration(seconds: float) -> str:
    if seconds >= 3600:
        return f"{seconds // 3600:.0f} h {seconds % 3600 // 60:.0f} min"
    if seconds >= 120:
        return f"{seconds // 60:.0f} min {seconds % 60 // 1:.0f} s"
    if seconds >= 0.9995:
        return f"{number(seconds)} s"
    return f"{number(seconds * 1e3)} ms" if seconds >= 0.0009995 else f"{number(seconds * 1e6)} µs"


def size(amount: float) -> str:
    power = max(0, min(4, (int(abs(amount) * 1.024).bit_length() - 1) // 10))
    return f"{number(amount / 1024**power)} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"


def share(part: float) -> str:
    return "<1%" if 0 < part < 0.005 else f"{part:.0%}"


def count(amount: int, noun: str) -> str:
    plural = "" if amount == 1 else "es" if noun.endswith(("s", "ch")) else "s"
    return f"{amount:,} {noun}{plural}"
