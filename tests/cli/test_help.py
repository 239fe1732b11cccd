import click
import pytest

from streamdet.cli.main import streamdet

CONTEXT = click.Context(streamdet, **streamdet.context_settings)


@pytest.mark.parametrize("name", streamdet.list_commands(CONTEXT))
def test_every_option_says_what_it_means_and_gives_its_default(name):
    command = streamdet.get_command(CONTEXT, name)
    for option in (each for each in command.params if isinstance(each, click.Option)):
        _, line = option.get_help_record(click.Context(command, CONTEXT))
        assert len(option.help.split()) >= 3, option.name
        if not option.is_flag and isinstance(option.default, str | int | float):
            assert f"default: {option.default}" in line, option.name
