"""The `symm` command. A subcommand's module is imported only when it is used."""

import importlib

import click

from symm.errors import SymmError

__all__ = ["main"]

_INTERRUPTED = 130

# Each is the attribute `command` of the module symm.cli.<name>. Its summary is here so that `symm --help`
# imports none of them.
COMMANDS = {
    "run": "Run a command on a simulated or faulty driver.",
    "doctor": "Report what works on this machine, and how to imitate it.",
    "repro": "Reproduce a public driver incident.",
    "sweep": "Fail each driver call of a command in turn; report hangs, crashes and leaks.",
    "bisect": "Find the oldest driver on which a command passes.",
    "audit": "Find the oldest driver and runtime that a binary can load on.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:
                return None
            from symm.shim.values import unknown

            ctx.fail(str(unknown("command", cmd_name, COMMANDS)))
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except SymmError as error:
            raise click.ClickException(str(error)) from None
        except KeyboardInterrupt:
            # click would exit with 1, which is a verdict, or the status of the command that was to run.
            raise SystemExit(_INTERRUPTED) from None


@click.group("symm", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="symm")
def main() -> None:
    """Test CUDA programs against drivers that you do not have, and against drivers that fail."""
