"""A second process that takes some of the compiling off a command's first run."""

import os
import subprocess
import sys

import click
import msgspec

from streamxml.model.settings import ModelSettings


def share_compiling(settings: ModelSettings) -> None:
    """If the running command turns out to need the compiler, have a spare core help it."""
    from streamxml.kernels.jit import compiler

    context = click.get_current_context()

    def start() -> None:
        quiet = subprocess.DEVNULL
        command = [sys.executable, "-m", __name__, msgspec.json.encode(settings).decode()]
        helper = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet)
        context.call_on_close(helper.wait)
        context.call_on_close(helper.kill)

    if (os.cpu_count() or 1) > 1:
        compiler.on_first_use = start
        context.call_on_close(lambda: setattr(compiler, "on_first_use", None))


if __name__ == "__main__":
    from streamxml.model.model import Model

    Model(msgspec.json.decode(sys.argv[1], type=ModelSettings)).compile_learners()
