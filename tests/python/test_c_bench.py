"""The C library and its example bench, built as the manual says, against `sbfm run`."""

import csv
import json
import re
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from mcap.reader import make_reader
from sbfm_bench import Runtime

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "hil" / "wire" / "c"
EPISODES, TICKS, LATENCY = 3, 430, 10
RIPPLE_RMS = 0.5 / np.sqrt(2)


@pytest.fixture(scope="module")
def library():
    subprocess.run(["make", "library"], cwd=FOLDER, check=True)
    metadata = subprocess.check_output(["cargo", "metadata", "--no-deps", "--format-version=1"], cwd=FOLDER)
    return Path(json.loads(metadata)["target_directory"], "release", "libsbfm.a")


@pytest.fixture(scope="module")
def bench(library, tmp_path_factory):
    program = tmp_path_factory.mktemp("c") / "bench"
    flags = "-std=c99 -Wall -Wextra -pedantic -Werror -fsanitize=address,undefined -fno-sanitize-recover=all"
    subprocess.run(["make", f"BENCH={program}", f"CFLAGS={flags}"], cwd=FOLDER, check=True)
    return program


def free_udp():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return f"udp://127.0.0.1:{probe.getsockname()[1]}"


def column(printed, name):
    return np.array([row[name] for row in csv.DictReader(printed.splitlines())], np.float32).reshape(
        -1, TICKS
    )


def recorded_ticks(file):
    with file.open("rb") as stream:
        return [json.loads(message.data) for *_, message in make_reader(stream).iter_messages("/tick")]


@contextmanager
def paced_runtime(link, *options):
    """Its latency is long enough for a loaded machine."""
    settings = ["--set=period_us=2000", "--set=latency_ticks=10", "--set=realtime.priority=0"]
    command = ["sbfm", "run", "spill-regulate", "--json", f"--link={link}", *settings, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("waiting for a bench" in line for line in process.stderr)
            yield process
        finally:
            process.terminate()


@pytest.mark.parametrize("over_udp", [False, True])
def test_each_action_takes_effect_on_its_tick_and_flattens_the_beam(bench, tmp_path, over_udp):
    file = tmp_path / "run.mcap"
    with Runtime("spill-regulate", f"--record={file}", link=free_udp() if over_udp else None) as runtime:
        printed = subprocess.check_output([bench, runtime.link, "100", "lockstep"], text=True, timeout=120)
    assert runtime.report["ticks"] == EPISODES * TICKS and not any(runtime.report["counters"].values())

    ticks = recorded_ticks(file)
    observed = np.array([tick["observation"] for tick in ticks], np.float32).reshape(EPISODES, TICKS, 2)
    actions = np.array([tick["action"] for tick in ticks], np.float32).reshape(EPISODES, TICKS)
    intensity, correction = column(printed, "intensity"), column(printed, "correction")
    assert np.array_equal(observed, np.stack([intensity, correction], -1))
    assert np.array_equal(correction[:, LATENCY:], actions[:, :-LATENCY])
    assert not correction[:, :LATENCY].any()
    assert np.log(intensity).std() < 0.6 * RIPPLE_RMS


def test_in_real_time_it_batches_and_outlives_a_killed_runtime(bench, tmp_path):
    link, file = free_udp(), tmp_path / "second.mcap"
    options = ["--set=observations.batch=2", "--set=observations.encoding=f16"]
    with paced_runtime(link) as first:
        running = subprocess.Popen([bench, link, "2000"], stdout=subprocess.PIPE, text=True)
        printed = "".join(running.stdout.readline() for _ in range(20))
        first.kill()
    with running, paced_runtime(link, f"--record={file}", *options) as second:
        printed += running.stdout.read()
        assert running.wait() == 0
        second.terminate()
        second.wait()

    # Whatever the load made late, the plant only ever got the fallback or what the runtime had sent.
    ticks, correction = recorded_ticks(file), column(printed, "correction")[-1]
    last = [tick for tick in ticks if tick["episode"] == ticks[-1]["episode"]]
    sent = np.array([0, *(action for tick in last for action in tick["action"])], np.float32)
    assert correction.any() and np.isin(correction, sent).all()
    intensity = column(printed, "intensity")[-1].astype(np.float16)
    assert all(np.float32(tick["observation"][0]) == intensity[tick["tick"]] for tick in last)


def test_the_plant_gets_the_fallback_once_the_runtime_is_silent(bench):
    link = free_udp()
    with paced_runtime(link) as runtime:
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        running = subprocess.Popen([bench, link, "2000"], **pipes)
        printed = running.stdout.readline()
        runtime.kill()
    with running:
        correction, said = column(printed + running.stdout.read(), "correction"), running.stderr.read()
    fallback_ticks = int(re.search(r"(\d+) ticks on the fallback", said)[1])
    assert correction[0].any() and fallback_ticks > TICKS and not correction.flat[-fallback_ticks:].any()


def test_the_header_serves_cpp(library, tmp_path):
    source, program = tmp_path / "main.cpp", tmp_path / "main"
    source.write_text('#include "sbfm.h"\nint main() { return sbfm_wire_bytes(4); }')
    subprocess.run(
        ["c++", "-Wall", "-Werror", "-I", FOLDER / "include", source, library, "-o", program], check=True
    )
    assert subprocess.run([program]).returncode == 18


def test_a_refusal_is_passed_on(bench):
    with Runtime("spill") as runtime:
        ended = subprocess.run([bench, runtime.link], capture_output=True, text=True, timeout=120)
    assert ended.returncode == 1 and "correction" in ended.stderr and "refused" in ended.stderr


def test_the_library_needs_no_allocator_and_links_into_a_shared_object(library, tmp_path):
    functions = re.findall(r"\b(sbfm_\w+)\(", (FOLDER / "include" / "sbfm.h").read_text(encoding="utf-8"))
    keep, shared = [f"-Wl,--require-defined={name}" for name in functions], tmp_path / "block.so"
    link = ["cc", "-shared", "-nostdlib", *keep, library, "-o", shared]
    subprocess.run(link, check=True)
    needed = subprocess.check_output(["nm", "--undefined-only", "--just-symbols", shared], text=True).split()
    assert len(functions) == 14 and set(needed) <= {
        "abort",
        "bcmp",
        "memcmp",
        "memcpy",
        "memmove",
        "memset",
        "strlen",
    }
