"""The table that chooses a GPU collective's algorithm and blocks: SYMM_TUNING's rules, then our own."""

import functools
import json
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from symm._native import INBOXES_SIZE, LOW_LATENCY_RANKS, MAX_RANKS
from symm.errors import BadValueError
from symm.settings import settings

TOPOLOGIES = "own", "mps", "turns"
INPUTS = "symmetric", "ordinary"
ALGORITHMS = {
    "all_reduce": ("low_latency", "direct", "two_shot", "multimem"),
    "reduce_scatter": ("low_latency", "direct", "low_contention"),
    "all_gather": ("low_latency", "direct", "low_contention"),
    "broadcast": ("low_latency", "direct", "two_shot"),
    "all_to_all": ("low_latency", "direct"),
    "other": ("direct", "multimem"),
}
_MOST_BLOCKS, _MOST_BYTES = 65535, (1 << 63) - 1


@dataclass(frozen=True, kw_only=True)
class Rule:
    topology: tuple[str, ...] = TOPOLOGIES
    ranks: tuple[int, int] = (1, MAX_RANKS)
    collective: tuple[str, ...] = tuple(ALGORITHMS)
    input: tuple[str, ...] = INPUTS
    in_place: bool | None = None
    up_to: int = _MOST_BYTES
    algorithm: str
    blocks: int
    streaming: bool = False


class Table:
    """The rules for one group."""

    def __init__(self, rules: Iterable[Rule], topology: str, world: int) -> None:
        self._rules = [
            rule for rule in rules if topology in rule.topology and rule.ranks[0] <= world <= rule.ranks[1]
        ]

    def matching(
        self, collective: str, nbytes: int, *, symmetric: bool = True, in_place: bool = False
    ) -> Iterator[Rule]:
        for rule in self._rules:
            fits = (
                nbytes <= rule.up_to
                and INPUTS[not symmetric] in rule.input
                and rule.in_place in (None, in_place)
            )
            if fits and collective in rule.collective and rule.algorithm in ALGORITHMS[collective]:
                yield rule


def low_latency_room(world: int) -> int:
    """The most bytes that one rank can push to another: LOW_LATENCY_ROOM in kernels/shared.h."""
    return INBOXES_SIZE // (4 * world) // 128 * 128 if world <= LOW_LATENCY_RANKS else 0


def load() -> list[Rule]:
    """The user's file is read anew each time."""
    if not (path := settings().tuning):
        return list(_built_in())
    import webencodings  # A GPU runner that has only torch lacks it.

    try:
        text, _ = webencodings.decode(Path(path).read_bytes(), "utf-8", errors="strict")
        return [*loads(text), *_built_in()]
    except (OSError, ValueError) as error:
        raise BadValueError(f"SYMM_TUNING names {path}, which cannot be used: {error}") from None


@functools.cache
def _built_in() -> list[Rule]:
    return loads(resources.files(__package__).joinpath("tuning.toml").read_text())


def dumps(rules: Iterable[Rule]) -> str:
    lines = ["version = 1"]
    for rule in rules:
        given = {key: value for key, value in asdict(rule).items() if value != getattr(Rule, key, None)}
        lines += ["", "[[rule]]", *(f"{key} = {json.dumps(value)}" for key, value in given.items())]
    return "\n".join(lines) + "\n"


def loads(text: str) -> list[Rule]:
    document = tomllib.loads(text)
    _refuse_unknown("the file", document, ("version", "rule"))
    if type(version := document.get("version")) is not int or version != 1:
        raise BadValueError(f"it must say `version = 1`, and its version is {version!r}")
    rules = document.get("rule", [])
    if not isinstance(rules, list) or not all(isinstance(rule, dict) for rule in rules):
        raise BadValueError("each rule must start with [[rule]]")
    return [_rule(f"rule {number}", rule) for number, rule in enumerate(rules, 1)]


def _rule(name: str, given: dict[str, Any]) -> Rule:
    _refuse_unknown(name, given, tuple(Rule.__annotations__))
    for key in ("algorithm", "blocks"):
        if key not in given:
            raise BadValueError(f"{name} has no `{key}`")
    for key in given.keys() & {"topology", "collective", "input"}:
        given[key] = _choices(f"{name}'s {key}", given[key], getattr(Rule, key))
    each = [ALGORITHMS[collective] for collective in given.get("collective", ALGORITHMS)]
    algorithms = list(dict.fromkeys(algorithm for names in each for algorithm in names))
    if given["algorithm"] not in algorithms:
        raise BadValueError(
            f"{name}'s algorithm cannot be {given['algorithm']!r}. Choose from: {', '.join(algorithms)}"
        )
    _number(f"{name}'s blocks", given["blocks"], 1, _MOST_BLOCKS)
    _number(f"{name}'s up_to", given.get("up_to", 0), 0, _MOST_BYTES)
    if not isinstance(ranks := given.get("ranks", [*Rule.ranks]), list) or len(ranks) != 2:
        raise BadValueError(f"{name}'s ranks must be the least and the most, such as [4, 8], not {ranks!r}")
    least = _number(f"{name}'s least ranks", ranks[0], 1, MAX_RANKS)
    given["ranks"] = least, _number(f"{name}'s most ranks", ranks[1], least, MAX_RANKS)
    for key in ("in_place", "streaming"):
        if not isinstance(given.get(key, False), bool):
            raise BadValueError(f"{name}'s {key} must be true or false, not {given[key]!r}")
    return Rule(**given)


def _refuse_unknown(name: str, given: dict[str, Any], keys: tuple[str, ...]) -> None:
    for key in given:
        if key not in keys:
            raise BadValueError(f"{name} has the unknown key {key!r}. Choose from: {', '.join(keys)}")


def _choices(name: str, value: object, choices: tuple[str, ...]) -> tuple[str, ...]:
    values = value if isinstance(value, list) and value else [value]
    for each in values:
        if each not in choices:
            raise BadValueError(f"{name} cannot be {each!r}. Choose from: {', '.join(choices)}")
    return tuple(map(str, values))


def _number(name: str, value: object, least: int, most: int) -> int:
    if type(value) is not int or not least <= value <= most:
        raise BadValueError(f"{name} must be a whole number from {least} to {most}, not {value!r}")
    return value
