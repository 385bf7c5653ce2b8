"""The commands' --help, and the completion of their flags in a shell."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from processes import MUSTER

LOADER = Path(__file__).resolve().parents[2] / "muster/tools/completion.bash"


def flags_by_heading(text):
    parts = [part.strip().partition(":\n") for part in text.split("\n\n")]
    return {heading: re.findall(r"^  (?:-h,)?(--[\w-]+)", lines, re.MULTILINE) for heading, _, lines in parts}


@pytest.fixture(scope="module")
def helps():
    def help_of(*command):
        return subprocess.check_output([MUSTER, *command, "--help"], text=True)

    commands = re.findall(r"^  ([a-z]+)  ", help_of(), re.MULTILINE)
    assert {"train", "worker", "completion"} <= set(commands)
    return {command: help_of(command) for command in commands}


def complete(*words):
    """What bash offers for the last word, with the script that the Debian package installs."""
    script = 'source "$0"; COMP_WORDS=(muster "$@"); COMP_CWORD=$#; $(complete -p muster | grep -o "_[a-z]*")'
    command = ["bash", "-c", script + '; echo "${COMPREPLY[@]}"', LOADER, *words]
    path = f"{Path(MUSTER).parent}:{os.environ['PATH']}"
    return subprocess.check_output(command, env={"PATH": path}, text=True).split()


def test_help_has_short_lists_and_short_lines(helps):
    for command, text in helps.items():
        assert max(map(len, flags_by_heading(text).values())) <= 20, command
        assert max(map(len, text.splitlines())) <= 100, command


def test_the_common_flags_come_first(helps):
    first = next(flags for flags in flags_by_heading(helps["train"]).values() if flags)
    assert {"--model", "--data", "--rounds", "--save"} <= set(first)
    assert "--max-memory" in flags_by_heading(helps["worker"])["Limits"]


def test_every_command_and_every_flag_completes(helps):
    assert complete("") == [*helps, "--help", "--version"]
    for command, text in helps.items():
        listed = [flag for flags in flags_by_heading(text).values() for flag in flags]
        assert sorted(complete(command, "--")) == sorted(listed)


def test_completion_follows_what_is_typed():
    assert complete("sta") == ["stats", "status"]
    assert complete("train", "--rounds", "3", "--learn") == ["--learning-rate"]
    # With no word of ours, the shell offers files.
    assert complete("train", "--data", "") == []
    assert complete("no-such-command", "--") == []


def test_another_shell_is_refused(muster):
    refused = muster("completion", "csh")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "bash or zsh" in refused.stderr
