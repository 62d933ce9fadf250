"""Numbers as people read them."""

import numpy as np

_MOST_DIGITS = 9


def figure(value: float, digits: int = 3) -> str:
    """To that many digits, or to more where it would read as round: 99.978 is not 100."""
    for precision in range(max(digits, len(f"{abs(value):.0f}")), _MOST_DIGITS):
        text = np.format_float_positional(value, precision, fractional=False, trim="-")
        is_round = "." not in text and (abs(value) < 100 or len(text.strip("-0")) <= 1)
        if not is_round or float(text) == value:
            break
    else:
        text = f"{value:.0f}"
    whole, point, rest = text.partition(".")
    return (whole if abs(value) < 999 else f"{int(whole):,}") + point + rest
