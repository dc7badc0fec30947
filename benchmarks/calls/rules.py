"""From the winners of `--tune` to a file for SYMM_TUNING."""

import itertools
import math
from collections.abc import Iterator

from benchmarks.calls.results import Record
from symm.devices.gpu import tuning


def table(rows: list[Record]) -> str:
    return tuning.dumps(_rules([row for row in rows if "rule" in row]))


def _rules(rows: list[Record]) -> Iterator[tuning.Rule]:
    def scope(row: Record) -> tuple[str, int, str, str]:
        return row["topology"], row["ranks"], row["call"].removeprefix("symm."), row["kind"]

    rows.sort(key=lambda row: (scope(row), row["bytes"]))
    for (topology, ranks, collective, kind), series in itertools.groupby(rows, scope):
        where = {
            "topology": (topology,),
            "ranks": (ranks, ranks),
            "collective": (collective,),
            "input": (kind,),
            "in_place": collective == "all_reduce" or None,
        }
        for row, larger in itertools.pairwise([*series, None]):
            if larger is None:  # Larger calls keep the built-in rules, since nothing was measured there.
                yield tuning.Rule(**where, up_to=row["bytes"], **row["rule"])
            elif larger["rule"] != row["rule"]:
                yield tuning.Rule(**where, up_to=math.isqrt(row["bytes"] * larger["bytes"]), **row["rule"])
