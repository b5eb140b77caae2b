"""Completion, by pressing Tab in real shells."""

import os
import select
import shutil
import subprocess
import sys
import time

import h5py
import pytest

SHELLS = {
    "bash": (["bash", "--norc", "-i"], "source <(tensorcli completion bash)"),
    "zsh": (["zsh", "-fi"], "autoload compinit; compinit -uD; source <(tensorcli completion zsh)"),
}
CASES = {
    "csr-re": "csr-resize",
    "sort --desc": "sort --descending",
    "sort --to saf": "sort --to safetensors",
    "sort ru": "sort run.h5",
    "sort run.h5:/g/l": "sort run.h5:/g/logits",
    "eval x a=run.h5:d": "eval x a=run.h5:dark",
}


@pytest.fixture(autouse=True)
def run(cli, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    monkeypatch.setenv("HOME", os.getcwd())
    with h5py.File("run.h5", "w") as file:
        file.update({"g/logits": [1], "dark": [2], "d$(touch x)": [3]})


def test_only_harmless_names_are_offered(cli):
    assert cli("completion", "--line", "tensorcli show 'run.h5:").out == b"run.h5:/dark\nrun.h5:/g/logits\n"


@pytest.mark.parametrize("shell", SHELLS)
def test_tab(shell):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    command, setup = SHELLS[shell]
    # Ctrl-A goes back to the start of the line, to print it instead of running it.
    keys = [setup, *(f"tensorcli {typed}\t\x01echo >> lines " for typed in CASES), "exit"]
    ours, theirs = os.openpty()
    env = os.environ | {"TERM": "xterm", "EDITOR": "", "VISUAL": "", "PS1": "ready> "}
    with subprocess.Popen(
        command, stdin=theirs, stdout=theirs, stderr=theirs, env=env, start_new_session=True
    ) as child:
        os.write(ours, "".join(f"{line}\n" for line in keys).encode())
        deadline = time.monotonic() + 60
        while child.poll() is None and time.monotonic() < deadline:
            if select.select([ours], [], [], 0.05)[0]:
                os.read(ours, 1 << 16)
        child.kill()
    os.close(ours)
    os.close(theirs)
    with open("lines") as lines:
        assert lines.read().splitlines() == [f"tensorcli {completed}" for completed in CASES.values()]


@pytest.mark.skipif(not shutil.which("fish"), reason="needs fish")
def test_fish():
    for typed, completed in CASES.items():
        script = f"tensorcli completion fish | source; complete -C 'tensorcli {typed}'"
        assert subprocess.check_output(["fish", "-Nc", script], text=True).split()[0] == completed.split()[-1]
