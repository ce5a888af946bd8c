"""The pages that the code writes. `python tests/support/references.py` writes them anew."""

from pathlib import Path

import click
from click.testing import CliRunner
from darknet_cfg.cli.main import main

DOCS = Path(__file__).parents[2] / "docs"


def commands(command=main, path=()):
    """The words of every command, groups included."""
    yield path
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), (*path, name))


def said(*words):
    return CliRunner().invoke(main, words, prog_name="dcfg", terminal_width=100).stdout


def references():
    helps = (
        f"## {' '.join(['dcfg', *path])}\n\n```text\n{said(*path, '--help')}```\n"
        for path in commands()
    )
    yield "commands.md", "\n".join(["# Commands\n\nThe output of every `--help`.\n", *helps])
    opening = (
        "# Rules\n\nWhat `dcfg check` and `dcfg diff` report; [ci.md](ci.md) shows how to"
        " choose among the rules. The\nrest of this page is"
        " the output of `dcfg check --explain all`.\n\n"
    )
    yield "rules.md", opening + said("check", "--explain", "all")


if __name__ == "__main__":
    for name, text in references():
        (DOCS / name).write_text(text)
