"""Reads values as people write them, in TOML or on a command line. A refusal names what would be accepted."""

import re
from collections.abc import Iterable, Mapping

UNBOUNDED = 2**64 - 1
_SIZE = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,9})?) *(?:([kmgt])(i?b?)|b)?")
_DURATION = re.compile(r"([0-9]{0,9}\.?[0-9]{1,9}(?:e-[0-9]{1,2})?) *(us|ms|s|)")
_MICROSECONDS = {"us": 1, "ms": 1000, "s": 10**6, "": 10**6}


def show(value: object) -> str:
    """A value for a message, kept short."""
    text = repr(value)
    return text if len(text) <= 120 else f"{text[:117]}..."


def unknown(what: str, word: object, choices: Iterable[str]) -> ValueError:
    """The error for a word that is not among `choices`: the nearest one, and all of them if they are few."""
    import difflib

    folded = {choice.lower(): choice for choice in choices}
    few = len(folded) <= 24
    near = difflib.get_close_matches(str(word)[:80].lower(), folded, n=1, cutoff=0.6 if few else 0.3)
    message = f"unknown {what} {show(word)}."
    if near:
        message += f" Did you mean {folded[near[0]]}?"
    if few or not near:
        message += f" Choices: {', '.join(list(folded.values())[:24])}{'' if few else ', ...'}"
    return ValueError(message)


def text(what: str, value: object) -> str:
    """A scalar as the command line would spell it."""
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | int | float):
        raise ValueError(f"{what} must be a single value, not {show(value)}")
    return str(value).strip()


def integer(what: str, value: object, low: int = 0, high: int = 2**31 - 1) -> int:
    word = text(what, value).lower()
    if re.fullmatch(r"-?[0-9]{1,20}|0x[0-9a-f]{1,16}", word):
        number = int(word, 16 if word.startswith("0x") else 10)
        if low <= number <= high:
            return number
    raise ValueError(f"{what} must be a whole number from {low} to {high}, not {show(value)}")


def boolean(what: str, value: object) -> bool:
    word = text(what, value).lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError(f"{what} must be true or false, not {show(value)}")
    return word in ("true", "yes", "on", "1")


def choice(what: str, value: object, choices: Iterable[str]) -> str:
    word = text(what, value).lower()
    if word not in choices:
        raise unknown(what, value, choices)
    return word


def size(what: str, value: object) -> int:
    """Bytes. K, M, G and T count in 1024s however they are spelt, as they do for `docker --shm-size`."""
    word = text(what, value).lower()
    if word.startswith("0x"):
        return integer(what, word, high=UNBOUNDED)
    if match := _SIZE.fullmatch(word):
        whole, _, fraction = match[1].partition(".")
        unit = 1 << 10 * ("kmgt".index(match[2]) + 1 if match[2] else 0)
        number: int = int(whole + fraction) * unit // 10 ** len(fraction)
        if number <= UNBOUNDED and (match[2] or not fraction):
            return number
    raise ValueError(f"{what} must be a number of bytes, such as 4096 or 64MiB, not {show(value)}")


def microseconds(what: str, value: object) -> int:
    match = _DURATION.fullmatch(text(what, value).lower())
    if not match:
        raise ValueError(f"{what} must be a time, such as 0.5 (seconds), 2s or 50ms, not {show(value)}")
    return round(float(match[1]) * _MICROSECONDS[match[2]])


def span(what: str, value: object, low: int = 0) -> tuple[int, int]:
    """The ends of `3`, `3-5` or `3+`."""
    word = text(what, value)
    first, dash, last = word.removesuffix("+").partition("-")
    try:
        start = size(what, first)
        ends = start, size(what, last) if dash else UNBOUNDED if word.endswith("+") else start
        if low <= ends[0] <= ends[1]:
            return ends
    except ValueError:
        pass
    raise ValueError(
        f"{what} must be a number from {low} up, or a range such as 3-5 or 3+, not {show(value)}"
    )


def constant(what: str, value: object, table: Mapping[str, int], *prefixes: str) -> tuple[str, int]:
    """A row of `table`, by number or by name, in any case and with or without one of `prefixes`."""
    word = text(what, value)
    bare = _squash(word)
    spellings = {bare, *(bare.removeprefix(_squash(prefix)) for prefix in prefixes)}
    for name, number in table.items():
        if _squash(name) in spellings or word == str(number):
            return name, number
    if re.fullmatch(r"-?[0-9]{1,20}", word):
        name = min(table, key=lambda name: abs(table[name] - int(word)))
        raise ValueError(f"unknown {what} {word}. The nearest is {table[name]}, {name}.")
    for prefix in prefixes:
        word = word[len(prefix) :] if word.upper().startswith(prefix.upper()) else word
    raise unknown(what, word, table)


def _squash(name: str) -> str:
    return re.sub(r"[-_ ]", "", name).lower()
