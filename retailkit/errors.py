"""The two ways in which things go wrong: an error stops a job, a problem is listed while the job goes on."""

import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike


class RetailkitError(Exception):
    """The job cannot be done. The message names the file, the cause and the remedy."""


def hide_passwords(text: str) -> str:
    """With the user, password and query of any address starred out."""
    text = re.sub(r"(?<=://).*@", "***@", text)
    text = re.sub(r"(?i)(://.*?(pass|pwd|token|key|auth|secret)\w*=).*", r"\1***", text)
    return re.sub(r"(://[^?]*\?).+", r"\1***", text)


def first_few(names: Sequence[str]) -> str:
    """The first few names, for a message."""
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith(('s', 'x')) else 's'}"


class UnavailableError(RetailkitError):
    """The job needs a package or a download that is not here. `command`, if there is one, gets it."""

    command: str | None = None


class MissingExtraError(UnavailableError, ImportError):
    """An optional dependency is not installed."""


def missing_extra(extra: str, job: str) -> MissingExtraError:
    """In this very environment, pip keeps the retailkit that is there, wherever it came from, and adds the rest."""
    command = f'{shlex.quote(sys.executable)} -m pip install "retailkit[{extra}]"'
    error = MissingExtraError(f"{job} needs the {extra} extra; run: {command}")
    error.command = command
    return error


class FileError(RetailkitError):
    """An error in one file. A job over many files turns it into a `Problem` and goes on."""

    def __init__(self, file: str | PathLike[str], cause: str, line: int | None = None) -> None:
        super().__init__(str(file), cause, line)
        self.file, self.cause, self.line = str(file), cause, line

    def __str__(self) -> str:
        return str(self.problem(self.file))

    def problem(self, file: str) -> "Problem":
        """This error as a problem, with the file under the name by which the job knows it."""
        return Problem(file, self.cause, self.line)


@dataclass(frozen=True)
class Problem:
    """Something wrong with one file. `file` is relative to the folder given to the job; `line` counts from 1."""

    file: str
    cause: str
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.file}{'' if self.line is None else f':{self.line}'}: {self.cause}"
