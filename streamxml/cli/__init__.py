"""The command line. Each command is the `command` of a module in `commands`."""

import functools
import importlib
import pkgutil
from typing import Any

import click

from streamxml.cli import commands, config, logs
from streamxml.errors import SettingsError, StreamxmlError

COMMANDS = [module.name for module in pkgutil.iter_modules(commands.__path__)]
UNIX_MODULES = ("fcntl", "resource")


@functools.cache
def _load(name: str) -> click.Command:
    command: click.Command = importlib.import_module(f"{commands.__name__}.{name}").command
    command.name = name
    config.make_configurable(command)
    return command


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in self.list_commands(ctx) else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except StreamxmlError as error:
            logs.last_words(ctx, str(error), error.exit_code)
            ctx.exit(error.exit_code)
        except ModuleNotFoundError as error:
            if error.name not in UNIX_MODULES:
                raise
            reason = "streamxml runs on Linux and macOS: on Windows, use WSL or Docker"
            logs.last_words(ctx, reason, SettingsError.exit_code)
            ctx.exit(SettingsError.exit_code)
        except click.ClickException as error:
            if not logs.is_json(ctx):
                raise
            logs.last_words(ctx, error.format_message(), error.exit_code)
            ctx.exit(error.exit_code)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="streamxml")
def main() -> None:
    """Learn to label a stream, with any number of labels, as its events arrive.

    Every option can also come from a STREAMXML_* variable or from a TOML file (--config).

    \b
    Examples:
      streamxml demo
      streamxml evaluate tickets.csv
      streamxml run --topic tickets --state ./state
    """
