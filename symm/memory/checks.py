"""Argument checks, with errors that name the argument and its valid values."""

import operator
from typing import Any

import torch

_LARGEST = (1 << 63) - 1


def integer(name: str, value: Any, low: int = 0, high: int = _LARGEST) -> int:
    if type(value) is not int:
        try:
            if isinstance(value, bool):
                raise TypeError
            value = operator.index(value)
        except TypeError:
            raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if not low <= value <= high:
        valid = f"at least {low}" if high == _LARGEST and value < low else f"from {low} to {high}"
        raise ValueError(f"{name} must be {valid}, not {value}")
    return int(value)


def shape(sizes: Any) -> tuple[int, ...]:
    try:
        items = tuple(sizes)
    except TypeError:
        raise TypeError(f"sizes must be a sequence of integers, not {sizes!r}") from None
    return tuple([integer("a size", size) for size in items])


def tensor(name: str, value: object) -> torch.Tensor:
    if not isinstance(value, torch.Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")
    return value
