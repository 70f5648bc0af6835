"""The report in headless Chromium. It needs `chromium` on PATH, and the `playwright` package.

With SBFM_SCREENSHOTS set to a folder, each test leaves a picture of its page there."""

import os
import re
import shutil
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect, sync_playwright
from sbfm_bench import Bench, Runtime
from sbfm_train.runtime import sbfm

ROOT = Path(__file__).parents[2]
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def show(browser, tmp_path, request):
    """Reports on a recording and opens the page, which must raise no error and load nothing else."""
    page, errors, requests = browser.new_page(viewport={"width": 1280, "height": 900}, offline=True), [], []
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda sent: requests.append(sent.url))
    file = tmp_path / "page.html"

    def opened(recording, *options):
        summary = sbfm("report", recording, "--out", file, *options)
        page.goto(file.as_uri())
        expect(page.locator("#timeline > svg"), str(errors)).to_be_visible(timeout=60_000)
        return page, summary

    yield opened
    if folder := os.environ.get("SBFM_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{request.node.name}.png"), full_page=True)
    assert not re.search(r"NaN|undefined|Infinity|\bnull\b", page.inner_html("main"))
    page.close()
    assert not errors and set(requests) == {file.as_uri()}


def record(folder, *command):
    file = folder / "run.mcap"
    return file, sbfm(*command, "--record", file)


def slide(page, frame):
    page.locator("#slider").fill(str(frame))


def points(path):
    """The pixels of an SVG path."""
    return np.array(re.findall(r"[ML](-?[\d.]+) (-?[\d.]+)", path.get_attribute("d")), float)


def test_the_fan_and_the_truth_are_drawn_where_their_values_are(show, tmp_path):
    spills, out, tick = tmp_path / "spills.npz", tmp_path / "out.npz", 100
    sbfm("simulate", "spill", "--episodes", 1, "--out", spills)
    page, _ = show(record(tmp_path, "forecast", "spill", spills, "--out", out)[0])
    slide(page, tick)
    expect(page.locator("#now")).to_contain_text(f"tick {tick} at")

    truth, past = np.load(spills)["observation"][0, :, 0], points(page.locator("#fans .truth.past"))
    to_x, to_y = np.polyfit(range(tick + 1), past[:, 0], 1), np.polyfit(truth[: tick + 1], past[:, 1], 1)

    def assert_drawn(found, first_tick, values):
        wanted = np.stack(
            [np.polyval(to_x, first_tick + np.arange(len(values))), np.polyval(to_y, values)], 1
        )
        assert np.abs(found - wanted).max() < 0.6

    assert to_x[0] > 1 and to_y[0] < -10
    assert_drawn(points(page.locator("#fans .truth.future")), tick, truth[tick:])
    particles = np.load(out)["particles"][0, tick, :, :, 0]
    low, median, high = np.quantile(particles, [0.05, 0.5, 0.95], axis=0, method="weibull")
    assert_drawn(points(page.locator("#fans .median")), tick + 1, median)
    lower, upper = np.split(points(page.locator("#fans .outer")), 2)
    assert_drawn(lower, tick + 1, low)
    assert_drawn(upper[::-1], tick + 1, high)

    page.select_option("#rank-leads", label="lead 1")
    next_steps = np.load(out)["particles"][0, :-1, :, 0, 0]
    ranks = np.bincount((next_steps < truth[1:, None]).sum(1), minlength=21)
    heights = np.array([bar.get_attribute("height") for bar in page.locator("#ranks rect").all()], float)
    assert np.allclose(heights / heights.sum(), ranks / ranks.sum())
    covered = page.locator("#coverage circle.forecast title").first.text_content()
    assert float(covered.removesuffix(" %")) == pytest.approx(100 * ranks[1:-1].sum() / ranks.sum(), abs=0.05)


def test_a_live_run_shows_its_deadline_and_leads_to_its_faults(show, tmp_path):
    faults = "--fault=diverge=0.005,lost,corrupt"
    page, summary = show(record(tmp_path, "demo", "--episodes", 12, faults)[0])
    expect(page.locator("#tiles")).to_contain_text(f"{summary['ticks']:,}")
    expect(page.locator("#latency .deadline")).to_have_count(1)
    assert {"reset: diverged", "lost sample", "bad frames"} <= set(summary["faults"])
    for name, total in summary["faults"].items():
        expect(page.locator("#timeline svg > text", has_text=f"{name} ×{total:,}")).to_have_count(1)

    page.click("#incidents summary")
    row = page.locator("#incidents tr", has_text="reset: diverged").filter(has=page.locator("button")).first
    _, episode, tick, *_ = row.locator("td").all_inner_texts()
    row.locator("button").click()
    expect(page.locator("#clip option:checked")).to_contain_text(f"episode {episode},")
    assert 0 <= int(page.inner_text("#now").split()[1]) - int(tick) < 20
    expect(page.locator("#fans")).to_contain_text("no valid forecast")

    page.locator("#timeline .clip").last.click()
    assert page.inner_text("#clip option:checked") == page.locator("#clip option").last.inner_text()


@pytest.mark.parametrize("config", ["pusht", "pusht-image", "pusht-pfm", "smoke", "spill-regulate"])
def test_each_closed_loop_plays_back(show, tmp_path, config):
    page, summary = show(record(tmp_path, "eval", config, "--episodes", 1)[0])
    assert summary["notes"] == []
    moving = page.locator("#fans" if config == "spill-regulate" else ".scene")
    slide(page, 0)
    before = moving.screenshot()
    page.click("#play")
    expect(page.locator("#now")).to_contain_text(re.compile(r"tick [1-9]\d"), timeout=30_000)
    page.click("#play")
    paused_at = page.input_value("#slider")
    time.sleep(0.5)
    assert page.input_value("#slider") == paused_at and moving.screenshot() != before

    slide(page, page.get_attribute("#slider", "max"))
    if config == "pusht":
        goal, block = (shape.bounding_box() for shape in page.locator(".block").all())
        assert block == pytest.approx(goal, abs=8)
    if config == "smoke":
        assert page.get_attribute(".walls", "d")
    slide(page, int(page.get_attribute("#slider", "max")) // 2)


def write_noise_config(folder, channels, shape, more=""):
    """A loop whose network has a velocity of zero, so that its particles are the noise."""
    sizes = ",".join(map(str, ["N", 3, *shape, len(channels)]))
    graph = f"net (float[{sizes}] x) => (float[{sizes}] velocity) {{ velocity = Sub(x, x) }}"
    onnx.save(
        onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}'), folder / "net.onnx"
    )
    both = f"channels = {channels}, shape = {shape}"
    (folder / "model.toml").write_text(
        f"format = 1\nobservation = {{ {both}, history = 1{more} }}\nparticle = {{ {both}, horizon = 3 }}\n"
        'prior = { file = "net.onnx", steps = 1 }'
    )
    (folder / "loop.toml").write_text('format = 1\nbundle = "."\nperiod_us = 1000')
    return folder / "loop.toml"


def pixels(canvas):
    read = "(canvas) => [...canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data]"
    height = canvas.evaluate("(canvas) => canvas.height")
    return np.array(canvas.evaluate(read)).reshape(height, -1, 4)[..., :3]


def test_a_users_image_and_grid_are_shown_the_right_way_up(show, tmp_path):
    config = write_noise_config(
        tmp_path, ["heat"], [6, 8], ', images = [{ name = "eye", shape = [5, 7, 3] }]'
    )
    images, file = np.random.default_rng(0).integers(0, 256, (6, 5, 7, 3), np.uint8), tmp_path / "run.mcap"
    with (
        Runtime(config, f"--record={file}") as runtime,
        Bench(runtime.link, 1000, {"heat[6,8]": ""}, {}, images={"eye": (5, 7, 3)}) as bench,
    ):
        bench.begin()
        for tick, image in enumerate(images):
            bench.step(np.arange(48) == 9 * tick, image)
    page, _ = show(file)
    slide(page, 2)
    captions = ["eye", "heat now", "heat foretold, 1 tick ahead", "heat as it came, 1 tick ahead"]
    expect(page.locator("#pictures figcaption")).to_have_text(captions)
    eye, now, _, came = map(pixels, page.locator("canvas").all())
    assert np.abs(eye - images[2]).max() <= 1
    assert now.shape == (6, 8, 3) and (now.sum(-1).argmax(), came.sum(-1).argmax()) == (18, 27)


def test_channels_are_chosen_and_each_has_its_own_ranks(show, tmp_path):
    write_noise_config(tmp_path, [f"c{index}" for index in range(10)], [])
    np.save(tmp_path / "data.npy", np.tile([-99.0] * 9 + [99.0], (30, 1)))
    recording, _ = record(tmp_path, "forecast", tmp_path, tmp_path / "data.npy")
    page, _ = show(recording)
    expect(page.locator("#fans figure")).to_have_count(8)
    expect(page.locator("#notes")).to_contain_text("leave out 2 channels")
    page, _ = show(recording, "--channel=c9", "--channel=c1")
    expect(page.locator("#fans figcaption")).to_have_text(["c9", "c1"])
    for name, bar in [("c1", 0), ("c9", 20)]:
        page.select_option("#rank-channel", label=name)
        expect(page.locator("#ranks rect").nth(bar)).to_contain_text("100 %")


def test_a_run_that_no_bench_came_to_has_a_page(show, tmp_path):
    Runtime("spill", f"--record={tmp_path / 'run.mcap'}").close()
    page, _ = show(tmp_path / "run.mcap")
    expect(page.locator("#latency")).to_have_text("No tick was answered.")
    expect(page.locator("#playback")).to_be_hidden()


def test_names_stay_text(show, tmp_path):
    name, bundle = "</script><img src=x onerror=alert(1)>&amp;", tmp_path / "<u>model"
    shutil.copytree(ROOT / "models" / "spill", bundle)
    manifest = bundle / "model.toml"
    renamed = manifest.read_text().replace('"intensity"', f'"{name}"').replace("intensity =", f'"{name}" =')
    manifest.write_text(renamed.replace('"nominal"', '"<s>"'))
    np.save(tmp_path / "data.npy", np.linspace(0.5, 1.5, 40))
    recording = record(tmp_path, "forecast", bundle, tmp_path / "data.npy")[0].rename(tmp_path / "<i>.mcap")
    page, _ = show(recording)
    expect(page.locator("figcaption")).to_have_text(f"{name} (<s>)")
    expect(page.locator("h1")).to_have_text("<i>.mcap")
    expect(page.locator("#facts")).to_contain_text("<u>model")
    expect(page.locator("img, u, s, h1 i")).to_have_count(0)


def test_a_page_of_one_tick_fits_a_phone_in_the_dark(show, tmp_path):
    np.save(tmp_path / "data.npy", np.ones(1))
    page, _ = show(record(tmp_path, "forecast", "spill", tmp_path / "data.npy")[0])
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 390, "height": 800})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 390")
    expect(page.locator("#fans .median")).to_have_count(1)
    expect(page.locator("#ranks")).to_be_hidden()
