"""How every command speaks: messages, progress, JSON and exit codes."""

import dataclasses
import errno
import inspect
import json
import os
import re
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, NoReturn, Self

import typer

from retailkit._core.messages import messages_to
from retailkit.cli.options import DebugOption, JsonOption
from retailkit.errors import Problem, RetailkitError, count

if TYPE_CHECKING:
    from rich.progress import Progress


DEBUG_VARIABLE = "RETAILKIT_DEBUG"

_REMARKS = ("Note: ", "Warning: ")
_REMEDIES = {
    errno.ENOSPC: "free some space and run the same command again",
    errno.EDQUOT: "free some space and run the same command again",
    errno.EFBIG: "write to a disk that allows larger files",
    errno.EACCES: "choose a folder that you may write to",
    errno.EPERM: "choose a folder that you may write to",
    errno.EROFS: "choose a folder that you may write to",
}


def printable(text: str) -> str:
    """Control characters in a file's name must not reach the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


def say(message: object) -> None:
    """To standard error."""
    print(printable(str(message)), file=sys.stderr, flush=True)


def table(heads: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> str:
    """Columns, of which the first `left` are flush left."""
    from tabulate import tabulate

    rows, sides = list(rows), ["left"] * left + ["right"] * (len(heads) - left)
    return tabulate(rows, heads, "plain", disable_numparse=bool(rows), colalign=sides if rows else None)


def at_most(lines: Sequence[object], most: int | None) -> list[str]:
    rest = lines[most:] if most else ()
    return [*map(str, lines[:most]), *([f"… and {len(rest):,} more, which --json lists"] if rest else [])]


def duration(seconds: float) -> str:
    return (
        f"{seconds:.0f} s"
        if seconds < 100
        else f"{seconds / 60:.0f} min"
        if seconds < 6000
        else f"{seconds / 3600:.1f} h"
    )


class Command:
    """One run of a command. As a context manager, it turns any error into a message and an exit code."""

    def __init__(self, as_json: bool, debug: bool, flags: Mapping[str, str]) -> None:
        self._flags = flags
        self.as_json, self.debug = as_json, debug or bool(os.environ.get(DEBUG_VARIABLE))
        self._is_output_taken = as_json
        self._bar: Progress | None = None
        self._last_told = time.monotonic()
        self._began, self._done, self._total = (self._last_told, 0), 0, -1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.end_progress()
        if error is None or isinstance(error, typer.Exit | SystemExit):
            return
        if self.debug:
            traceback.print_exception(error)
        message = self.with_flags(_explain(error))
        say(f"Error: {message}")
        if self.as_json:
            print(json.dumps({"error": message}))
        raise typer.Exit(130 if isinstance(error, KeyboardInterrupt) else 2)

    def progress(self, done: int, total: int) -> None:
        now = time.monotonic()
        if total != self._total or done < self._done:  # the next part of the job
            self.end_progress()
            self._began, self._total = (now, done), total
        self._done = done
        if not sys.stderr.isatty():
            if now - self._last_told > 10 and done > self._began[1]:
                self._last_told = now
                left = (now - self._began[0]) / (done - self._began[1]) * (total - done)
                say(f"{done:,} of {total:,}, about {duration(left)} left")
            return
        if self._bar is None:
            from rich import console, progress

            columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
            self._bar = progress.Progress(*columns, console=console.Console(stderr=True), transient=True)
            self._bar.add_task("")
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=done, total=total)

    def tell(self, message: str) -> None:
        """A message from the library on how the job is going."""
        self.end_progress()
        say(self.with_flags(message))

    def show(self, line: str) -> None:
        """A line of the result goes to standard output, unless that holds JSON or rows. A remark is a message."""
        if self._is_output_taken or line.startswith(_REMARKS):
            say(line)
        else:
            print(printable(line), flush=True)

    def print_rows(self, rows: Iterable[Sequence[str | None]]) -> None:
        """A result as tab-separated rows, which then have standard output to themselves."""
        self.end_progress()
        self._is_output_taken = True
        for cells in () if self.as_json else rows:
            print(*(printable(cell or "-").replace("\n", "\\n") for cell in cells), sep="\t")

    def finish(
        self,
        result: Any,
        summary: Iterable[str],
        problems: Iterable[Problem] = (),
        most_listed: int | None = None,
        *,
        problems_are_result: bool = False,
    ) -> NoReturn:
        """List the problems, print the summary and any JSON, and exit: with 1 if there were problems."""
        self.end_progress()
        listed = [dataclasses.replace(problem, cause=self.with_flags(problem.cause)) for problem in problems]
        for line in at_most(listed, most_listed):
            (self.show if problems_are_result else say)(line)
        for line in summary:
            self.show(self.with_flags(line))
        if listed:
            say(f"{count(len(listed), 'problem')}, listed above.")
        if self.as_json:
            fields = result if isinstance(result, Mapping) else _plain(result)
            print(json.dumps({**fields, "problems": listed}, default=_plain))
        raise typer.Exit(1 if listed else 0)

    def end_progress(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None

    def with_flags(self, message: str) -> str:
        """The library names its arguments, as in `method='dcc'`. Here they are flags, as in --method dcc."""

        def flag(match: re.Match[str]) -> str:
            return f"{self._flags[match[1]]} {match[2] or ''}".rstrip() if match[1] in self._flags else match[0]

        return re.sub(r"`(\w+)(?:='([\w.-]+)')?`", flag, message)


def as_command(function: Callable[..., None]) -> Callable[..., None]:
    """Makes a command of a function whose first parameter is a `Command`, and adds --json and --debug."""

    @wraps(function)
    def run(context: typer.Context, as_json: bool, debug: bool, **options: Any) -> None:
        flags = {str(p.name): p.opts[0] for p in context.command.params if p.param_type_name == "option"}
        with Command(as_json, debug, flags) as current, messages_to(current.tell):
            function(current, **options)

    parameter = partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    parameters = [
        parameter("context", annotation=typer.Context),
        *(own.replace(kind=own.KEYWORD_ONLY) for own in list(inspect.signature(function).parameters.values())[1:]),
        parameter("as_json", default=False, annotation=JsonOption),
        parameter("debug", default=False, annotation=DebugOption),
    ]
    run.__dict__["__signature__"], run.__annotations__ = (
        inspect.Signature(parameters),
        {p.name: p.annotation for p in parameters},
    )
    return run


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return os.fspath(value)


def _explain(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "interrupted; the same command finishes the job"
    if isinstance(error, RetailkitError) or (isinstance(error, ImportError) and error.name == "cv2"):
        return str(error)
    if isinstance(error, OSError) and error.errno:
        where = error.filename2 or error.filename
        return f"{f'{where}: ' if where else ''}{error.strerror}; {_REMEDIES.get(error.errno, 'check the path')}"
    if isinstance(error, MemoryError):
        return "out of memory; use fewer `workers` or smaller images"
    return f"unexpected {type(error).__name__}: {error}. This is a fault in retailkit; --debug shows where"
