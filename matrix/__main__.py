"""`python -m matrix [revert] ARGUMENT...`, in an environment that has symm. `ci/nox` makes one."""

import signal
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from matrix import cells, errors, git, hardware, options, reports, results, revert
from matrix.data import ROOT
from matrix.options import Options
from matrix.reports import terminal, view
from matrix.reports.view import plain
from matrix.runner import Runner


def _run(runner: Runner, output: Path) -> None:
    reports.write(runner.report, output)
    with terminal.progress(len(runner.report.own)) as advance:

        def record(result: results.Result) -> None:
            results.write_text(output / results.FILE, runner.report.to_json())
            advance(result)

        runner.run(record)
    reports.write(runner.report, output)


def _matrix(chosen: Options) -> int:
    if chosen.list_only:
        cuda = hardware.probe().cuda if chosen.real else None
        for cell in chosen.own:
            print(f"{cell.name:22} {cells.expect(chosen.matrix, cell, cuda)}")
        return errors.GOOD
    interrupted = False
    if chosen.merge:
        report = results.merge(chosen.merge)
        reports.write(report, chosen.output)
    else:
        _run(runner := Runner(chosen, git.describe(ROOT)), chosen.output)
        report, interrupted = runner.report, runner.interrupted
    terminal.show(report)
    print(f"Reports: {chosen.output / reports.PAGE}")
    return errors.INTERRUPTED if interrupted else report.exit_status


def _revert(chosen: Options) -> int:
    commits = git.with_parent(chosen.repository, chosen.revision or "")
    found = []
    for side, commit in zip(("parent", "commit"), commits, strict=True):
        print(plain(f"{side}: {git.title(chosen.repository, commit)}"), flush=True)
        runner = revert.run_on(chosen, commit, partial(_run, output=chosen.output / side))
        if runner.interrupted:
            return errors.INTERRUPTED
        found.append(runner.report)
    print(plain("\n".join(["", *revert.changes(*found), "", *view.places(found[1])])))
    print(f"Reports: {chosen.output}/{{parent,commit}}/{reports.PAGE}")
    return found[1].exit_status


def main(arguments: Sequence[str]) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that worktrees are removed
    try:
        if arguments and arguments[0] == "revert":
            return _revert(options.parse("revert", arguments[1:]))
        return _matrix(options.parse("matrix", arguments))
    except errors.UsageError as error:
        print(plain(str(error)), file=sys.stderr)
        return errors.ABORT
    except (errors.SetupError, OSError) as error:
        print(plain(str(error)), file=sys.stderr)
        return errors.UNTESTABLE
    except KeyboardInterrupt:
        return errors.INTERRUPTED


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
