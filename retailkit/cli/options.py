"""How commands and options are declared, the options that they share, and the defaults that a project gives them.

An option is named for the library's argument, so that a command can pass it on in `**options`.
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from retailkit._core.devices import default_device
from retailkit._core.messages import messages_to
from retailkit.cli.terminal import Terminal
from retailkit.errors import RetailkitError
from retailkit.labels.formats import WRITTEN_FORMATS

if TYPE_CHECKING:
    from retailkit.data import Project

Callback = Callable[..., None]
Decorator = Callable[[Callback], Callback]

PATH = click.Path(path_type=Path)
FROM_0 = click.IntRange(min=0)
FROM_1 = click.IntRange(min=1)
FRACTION = click.FloatRange(0, 1)


class CommandGroup(click.Group):
    """Lists its commands in the order in which they are used, not by name."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


class Command(click.Command):
    """Its help shows examples, then the options that they use, and then the others."""

    def __init__(self, name: str, examples: Sequence[str], **settings: Any) -> None:
        super().__init__(name, **settings)
        self.examples = examples

    def format_help_text(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        super().format_help_text(ctx, formatter)
        with formatter.section("Examples"):
            for example in self.examples:
                formatter.write(f"  {ctx.command_path} {example}".rstrip() + "\n")

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        words = set(" ".join(self.examples).split())
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        usual = [each for each in options if words & {*each.opts, *each.secondary_opts}]
        others = [each for each in options if each not in usual]
        for title, listed in zip(("Options", "More options"), filter(None, (usual, others)), strict=False):
            with formatter.section(title):
                formatter.write_dl(list(filter(None, (each.get_help_record(ctx) for each in listed))))


def command(name: str, *examples: str) -> Callable[[Callback], click.Command]:
    """Makes a command of a function whose first parameter is a `Terminal`, and adds --json and --debug. Each example
    is what follows the command's name."""

    def declare(function: Callback) -> click.Command:
        def run(as_json: bool, debug: bool, **options: Any) -> None:
            debug = debug or click.get_current_context().find_root().params["debug"]
            flags = {str(each.name): each.opts[0] for each in declared.params if isinstance(each, click.Option)}
            device = options.pop("default_device", None) or options.get("device")
            with Terminal(as_json, debug, flags) as terminal, messages_to(terminal.tell), default_device(device):
                function(terminal, **options)

        declared = click.command(name, Command, examples=examples)(function)
        declared.callback = run
        DEBUG(JSON(declared))
        return declared

    return declare


def argument(name: str, metavar: str, help: str, type: Any = PATH, **settings: Any) -> Decorator:
    """It is optional where the `metavar` is in brackets."""
    is_optional = metavar.startswith("[") and metavar.endswith("]")
    return click.argument(name, metavar=metavar, help=help, type=type, required=not is_optional, **settings)


def option(usage: str, help: str, type: Any = str, name: str | None = None, **settings: Any) -> Decorator:
    """`usage` is as in the help, such as "--seed N". `name` is the argument's, where it is not the flag's."""
    *flags, metavar = usage.split()
    return click.option(*flags, *([name] if name else []), metavar=metavar, help=help, type=type, **settings)


def out_option(metavar: str, help: str, **settings: Any) -> Decorator:
    return option(f"--out -o {metavar}", help, PATH, **settings)


def flag(*names: str, help: str, **settings: Any) -> Decorator:
    return click.option(*names, is_flag=True, help=help, **settings)


def choice(*names: str, of: Sequence[str], help: str, **settings: Any) -> Decorator:
    return click.option(*names, type=click.Choice(of, case_sensitive=False), help=help, **settings)


repeated = partial(option, multiple=True)

JSON = flag("--json", "as_json", help="Print the result as one JSON object.")
DEBUG = flag("--debug", help="Show a traceback with an error.")
CROPS = argument("folder", "[DIR]", "A dataset of crops. [default: target/]")
OUT = out_option("OUT", "The folder to write.", required=True)
SHEET_OUT = out_option("OUT", "The folder for the contact sheet. [default: here]")
WORKERS = option("--workers N", "Processes to use. [default: every core]", FROM_1)
SCHEDULER = option("--scheduler ADDRESS", "Work on this Dask cluster, whose machines share the folders.")
SEED = option("--seed N", "The random seed. [default: the project's, or 0]", FROM_0)
_device = partial(option, "--device cpu|cuda:N", "Where to compute. [default: a GPU if one works]")
DEVICE = _device()
DEFAULT_DEVICE = _device(name="default_device")  # for a command whose call has no such argument
LINK = flag("--link", help="Make hard links, not copies. Editing such an image edits the original too.")
KEEP_FACES = flag("--keep-faces", help="Do not obscure people's faces.")
BOX_FORMAT = choice("--to", of=WRITTEN_FORMATS, help="The format of those boxes.", default="voc")
ALLOW_IMPORT = repeated(
    "--allow-import MODULE", "Let recipes run the steps of this module; may be repeated.", name="allow_imports"
)


def find_project() -> "Project | None":
    from retailkit.data import Project

    return Project.find()


def in_project(given: Path | None, folder: str) -> Path | None:
    """The path that the user gave, or else that folder of the project, if there is one."""
    project = None if given else find_project()
    return project.root / folder if project else given


def project_path(given: Path | None, folder: str, what: str = "an output folder with -o") -> Path:
    """As `in_project`, for a path without which the command cannot work."""
    path = in_project(given, folder)
    if path is None:
        raise RetailkitError(f"give {what}, or run this inside a project (see `retailkit init`)")
    return path


def project_options(*sources: Path, **given: Any) -> dict[str, Any]:
    """The options that were given, with the project's `seed`, `hands` or `classes` for those that are None."""
    project = find_project()
    from retailkit.project.project import project_arguments

    defaults = {"classes": (), **project_arguments(project, *sources)}
    return {key: defaults.get(key) if value is None else value for key, value in given.items()}


def sheet_folder(given: Path | None, folder: Path) -> Path:
    """Where the user said, or here; but never inside the folder that it shows, where it would pass for data."""
    return given or (folder.resolve().parent if Path.cwd().is_relative_to(folder.resolve()) else Path())
