"""Prints the job lists of the GitHub Actions workflows, as NAME=JSON lines for $GITHUB_OUTPUT."""

import json
import sys
from collections.abc import Sequence

from matrix import data, errors


def outputs(matrix: data.Matrix, toolkits: Sequence[str] = ()) -> dict[str, object]:
    chosen = dict.fromkeys(map(matrix.toolkit, toolkits)) or matrix.toolkits.values()
    return {
        "shards": [f"{index}/{matrix.shards}" for index in range(1, matrix.shards + 1)],
        "toolkits": [{"name": each.name, "session": each.session, "torch": each.torch} for each in chosen],
    }


def main(arguments: Sequence[str]) -> int:
    try:
        found = outputs(data.load(), " ".join(arguments).replace(",", " ").split())
    except errors.UsageError as error:
        print(error, file=sys.stderr)
        return errors.ABORT
    for name, value in found.items():
        print(f"{name}={json.dumps(value)}")
    return errors.GOOD


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
