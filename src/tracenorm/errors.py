"""The error that users can mend, and the reading of numbers as they type them."""


class InputError(ValueError):
    """Bad input. The message is one line that names the cause and the remedy."""


def non_negative(name: str, value: float | str) -> float:
    """Read a finite number of at least zero; a fraction such as "8/255" or "0.5/255" is one too."""
    try:
        number = _quotient(value) if isinstance(value, str) else float(value)
    except (ValueError, TypeError, ZeroDivisionError, OverflowError):
        number = float("nan")
    if not 0 <= number < float("inf"):
        raise InputError(f"{name}={value} is not a finite number of at least 0; give one such as 0.3 or 8/255.")
    return number


def _quotient(text: str) -> float:
    numerator, slash, denominator = text.partition("/")
    return float(numerator) / float(denominator if slash else 1)
