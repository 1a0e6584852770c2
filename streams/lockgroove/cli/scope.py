"""The typed options that a printed command must repeat.

Pasted without them, it would act on another deployment.
"""

import shlex

import typer

from lockgroove.cli.options import was_typed

DEPLOYMENT = ("topology", "bootstrap")
RECORDING = (*DEPLOYMENT, "export")
LOOP_STATE = (*DEPLOYMENT, "folder", "in_kafka")


def typed_options(context: typer.Context, names: tuple[str, ...] = DEPLOYMENT) -> list[str]:
    words = []
    for option in context.command.params:
        if option.name in names and was_typed(context, option.name):
            value = context.params[option.name]
            words += [option.opts[0]] if value is True else [option.opts[0], str(value)]
    return words


def scope_of(context: typer.Context, names: tuple[str, ...] = DEPLOYMENT) -> str:
    """`typed_options`, as text to put straight after a command."""
    return "".join(f" {shlex.quote(word)}" for word in typed_options(context, names))
