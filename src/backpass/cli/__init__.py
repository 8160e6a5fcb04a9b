"""The `backpass` command: parse arguments, call the library, print.

Each command has a module, and imports what it needs when it runs, so that the others start fast.
"""

from __future__ import annotations

import atexit
import gc
import os
import sys
import warnings
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from backpass import __version__
from backpass.cli.adapt import adapt
from backpass.cli.evaluate import evaluate
from backpass.cli.explain import explain
from backpass.cli.export import export
from backpass.cli.predict import predict
from backpass.cli.prune import prune
from backpass.cli.ranks import on_all_ranks
from backpass.cli.rules import rules
from backpass.cli.show import show
from backpass.cli.text import INTERRUPTED, note
from backpass.cli.train import train
from backpass.cli.verify import verify
from backpass.errors import BackpassError
from backpass.passwords import without_passwords

_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except typer.TyperException as error:
            # A usage error repeats the argument, which may be a database's address.
            error.message = without_passwords(error.message)
            if "extra argument" in error.message:
                error.message += "\nPut quotes round a pattern, or a name with a space: 'new/*.png'"
            raise


class _Command(TyperCommand):
    def invoke(self, ctx: Any) -> Any:
        with on_all_ranks(str(self.name)):
            return super().invoke(ctx)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Typer has headings only in the help that Rich draws, which is slow to import."""
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            heading = getattr(parameter, "rich_help_panel", None) or f"{parameter.param_type_name}s"
            if record := parameter.get_help_record(ctx):
                sections.setdefault(heading.capitalize(), []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


app = typer.Typer(
    cls=_Commands,
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (train, predict, evaluate, adapt, verify, explain, rules, prune, show, export):
    app.command(cls=_Command)(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"backpass {__version__}")
        raise typer.Exit


@app.callback()
def _overview(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Train neural networks by backpropagation, compiled to native code for your CPU.

    Try it: backpass train sample:iris -o iris.safetensors
    """


def main(arguments: list[str] | None = None) -> None:
    """Run a command, and exit. A user's mistake ends in one message and status 1."""
    has_own_process = arguments is None
    if has_own_process:
        _collect_garbage_rarely()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
            app(arguments, prog_name="backpass")
    except SystemExit as ending:
        if has_own_process and ending.code == INTERRUPTED:
            sys.stdout.flush()
            os._exit(INTERRUPTED)  # Python would wait for the thread in which LLVM is compiling.
        raise
    except (BackpassError, OSError) as error:
        _fail(str(error))
    except MemoryError:
        _fail("There is not enough memory. Use fewer rows, or a smaller network.")


def _collect_garbage_rarely() -> None:
    """Searching imported modules for cycles, as they load and at exit, slows a short command."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


def _fail(message: str) -> None:
    note(f"Error: {message}")
    sys.exit(1)
