import subprocess
import sys

import pytest
from sbfm_train import cli


@pytest.fixture
def run_here(monkeypatch, capfd):
    """Runs the command in this process. Gives its status, and what it printed to each stream."""

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["sbfm-train", *map(str, words)])
        try:
            cli.main()
        except SystemExit as stop:
            return stop.code, *capfd.readouterr()
        return 0, *capfd.readouterr()

    return run


@pytest.fixture(scope="session")
def train():
    def run(*arguments):
        command = [
            sys.executable,
            "-c",
            "from sbfm_train.cli import main; main()",
            *map(str, arguments),
        ]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    return run


@pytest.fixture(scope="session")
def trained(train, tmp_path_factory):
    """The work folder of a very short run of the real command."""
    work = tmp_path_factory.mktemp("work")
    result = train("spill", "--work", work, "--effort", 0.02)
    assert result.returncode == 0, result.stderr
    return work
