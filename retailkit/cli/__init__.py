"""The command line. Each command imports the library only when it runs, so that `--help` is quick."""

import glob
import io
import itertools
import os
import sys

import click

from retailkit import __version__
from retailkit.cli import (
    capture,
    classifiers,
    detector,
    evaluation,
    labels,
    merging,
    products,
    projects,
    shelves,
    splitting,
    synthesis,
    versions,
)
from retailkit.cli.options import DEBUG, CommandGroup

__all__ = ["main"]

_SECTIONS: dict[str, list[click.Command]] = {
    "Projects": [
        projects.demo,
        projects.init,
        projects.import_,
        merging.merge,
        products.group,
        projects.status,
        projects.build,
    ],
    "Capture": [capture.cameras, capture.capture, detector.group],
    "Labels and cleaning": [shelves.label, labels.group, labels.match, labels.clean, labels.review],
    "Synthesis": [synthesis.synth, synthesis.hands],
    "Splitting and publishing": [splitting.grade, splitting.split, splitting.check, splitting.publish, versions.diff],
    "Classifiers": [
        classifiers.adapt,
        evaluation.evaluate,
        evaluation.calibrate,
        classifiers.export,
        classifiers.enrol,
        classifiers.predict,
    ],
}


class _GroupedBySection(CommandGroup):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{command.name:9}", command.get_short_help_str(200)) for command in commands])


@click.group(
    cls=_GroupedBySection,
    commands=list(itertools.chain(*_SECTIONS.values())),
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 120},
)
@click.version_option(__version__, message="retailkit %(version)s", help="Print the version.")
@DEBUG
def app(debug: bool) -> None:
    """Build product-recognition datasets. Start with `retailkit demo`."""


def main() -> None:
    """Run the command in `sys.argv`.

    Returns:
        Nothing, since it always exits.

    Raises:
        SystemExit: With the command's exit code.
    """
    if sys.getfilesystemencoding() == "ascii":  # no accented name could be a folder's, and only a new Python changes it
        os.execve(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]], os.environ | {"PYTHONUTF8": "1"})
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file or a pipe gets UTF-8, whatever the code page
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    arguments = sys.argv[1:]
    if sys.platform == "win32":  # its shells expand no patterns; Click would, but also the $$ or %a% of a password
        paths = map(os.path.expanduser, arguments)
        arguments = [match for path in paths for match in sorted(glob.glob(path, recursive=True)) or [path]]
    app(arguments, prog_name="retailkit")
