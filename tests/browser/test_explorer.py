"""The theta explorer's canvas against `warp`, in a built page and in JupyterLab."""

import io
import json
import os
import re
import subprocess
import sys

import nbformat
import pytest
import torch
from browsing import TIMEOUT_MS, type_value, wait_for_figures
from PIL import Image
from playwright.sync_api import expect

from stn_utils import PHOTO, load_image, load_mnist, warp
from stn_utils.widgets.explorers import make_thumbnail
from tools.browser import list_chapter_pages
from tools.serve import BUILT

THETAS = [
    [1, 0, 0, 0, 1, 0],
    [1, 0, 0.35, 0, 1, -0.15],
    [0.35, 0, 0.1, 0, 0.55, 0],
    [2, 0, 0, 0, 2, 0],
    [0, -1, 0, 1, 0, 0],
    [-0.85, 0.6, 0.2, 0.45, 1.3, -0.3],
    [1, 0.95, 0, 1.05, 1, 0],  # nearly singular
    [1, 0.5, 0, 1, 0.5, 0.1],  # singular, like the rest
    [0.25, 1, 0, -0.25, -1, 0],
    [1, 0, 0, 0, 0, 0.1],
    [0, 0, -0.1, 0, 1, 0],
    [0, 0, -0.15, 0, 0, 0.1],
]
READ_OUTPUT = """() => {
  const canvas = document.querySelectorAll(".stn-live canvas")[1];
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return data.join();
}"""
# Widgets throttle their updates, so a cell can run before the last one reaches the kernel.
RERUN_UNTIL_MATCH = """async ([pattern, timeout]) => {
  const { content, model } = jupyterapp.shell.currentWidget;
  const deadline = performance.now() + timeout;
  let output;
  do {
    content.activeCellIndex = 1;
    await jupyterapp.commands.execute("notebook:run-cell");
    output = JSON.stringify(model.cells.get(1).outputs.toJSON());
  } while (!new RegExp(pattern).test(output) && performance.now() < deadline);
  return output;
}"""


def enter_theta(page, theta):
    for readout, value in zip(page.locator(".stn-live .widget-readout").all(), theta):
        readout.fill(str(value))
        readout.press("Enter")
    expected = "".join(f"{value:.2f}" for value in theta).replace("-", "−")
    expect(page.locator(".stn-entries")).to_have_text(expected)


def parse_pixels(text, size):
    return torch.tensor(json.loads(f"[{text}]")).view(*size, 4)[..., :3].permute(2, 0, 1)


def assert_matches_warp(chapter, theta, text):
    image = load_mnist("test")[0][1] if chapter == 5 else make_thumbnail(load_image(PHOTO, 360))
    image = image.expand(1, 3, -1, -1).mul(255).round()
    expected = warp(image, torch.tensor(theta).view(2, 3))[0]
    assert (parse_pixels(text, image.shape[2:]) - expected).abs().max() <= 1, theta


def open_explorer(visit, site, chapter):
    page = visit(f"{site}/{list_chapter_pages()[chapter - 1]}")
    wait_for_figures(page)
    return page


@pytest.mark.parametrize("chapter", [5, 13])
def test_theta_explorer_matches_warp(visit, site, chapter):
    page = open_explorer(visit, site, chapter)
    for theta in THETAS:
        enter_theta(page, theta)
        assert_matches_warp(chapter, theta, page.evaluate(READ_OUTPUT))


def test_readout_parses_typed_values(visit, site):
    page = open_explorer(visit, site, 5)
    enter_theta(page, [-1, 0, 0, 0, 1, 0])
    readout = page.locator(".widget-readout").first
    for key in ["End", "Backspace", "Backspace", "2", "5", "Enter"]:
        readout.press(key)
    expect(page.locator(".stn-entries")).to_contain_text("−1.25")
    for text, expected in [("1/2", "0.50"), ("–¾", "−0.75"), ("0,5", "0.50"), ("2x", "0.50")]:
        type_value(readout, text)
        expect(readout).to_have_text(expected)
        expect(page.locator(".stn-entries > *").first).to_have_text(expected)
    readout.fill("1/4")
    readout.blur()
    expect(readout).to_have_text("0.25")
    assert not page.locator(".stn-live [title=null]").count()


@pytest.fixture
def large_photo(tmp_path):
    """Over 10 MB, and stored on its side: upright, it is red above and blue below."""
    pixels = torch.randint(60, (3000, 4000, 3), dtype=torch.uint8)
    pixels[:, :2000, 0] += 190
    pixels[:, 2000:, 2] += 190
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(pixels.numpy()).save(path := tmp_path / "<i>big.jpg", exif=exif, quality=100)
    assert path.stat().st_size > 10e6
    return path


def test_upload_explorer_accepts_a_chosen_or_dropped_file(visit, site, large_photo):
    page = open_explorer(visit, site, 13)
    status = page.locator(".stn-status")
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Your image").click()
    chooser.value.set_files(large_photo)
    expect(status).to_have_text("<i>big.jpg")
    expect(page.locator(".stn-live canvas").nth(1)).to_have_attribute("width", "270")
    pixels = parse_pixels(page.evaluate(READ_OUTPUT), (360, 270)).float()
    assert pixels[0, :170].min() > 200 and pixels[2, 190:].min() > 200

    def drop_file(name, bytes_):
        files = page.evaluate_handle(
            """([name, bytes]) => {
              const files = new DataTransfer();
              files.items.add(new File([Uint8Array.from(bytes)], name));
              return files;
            }""",
            [name, list(bytes_)],
        )
        status.dispatch_event("drop", {"dataTransfer": files})

    drop_file("notes.txt", b"words")
    expect(status).to_contain_text("cannot open notes.txt")
    Image.new("RGBA", (5, 4)).save(transparent := io.BytesIO(), "png")
    drop_file("clear.png", transparent.getvalue())
    expect(page.locator(".stn-live canvas").nth(1)).to_have_attribute("width", "5")
    assert parse_pixels(page.evaluate(READ_OUTPUT), (4, 5)).min() == 255


@pytest.fixture
def lab_url(tmp_path):
    """Start JupyterLab on a free port, and yield its URL."""
    directories = {
        f"JUPYTER_{name}_DIR": str(tmp_path / name) for name in ("RUNTIME", "CONFIG", "DATA")
    }
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--port=0"]
    command += ["--ip=127.0.0.1", "--expose-app-in-browser", "--LabApp.news_url=None"]
    command += ["--LabApp.extension_manager=readonly"]
    command += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    options = {
        "cwd": tmp_path,
        "env": os.environ | directories,
        "stderr": subprocess.PIPE,
        "text": True,
    }
    with subprocess.Popen(command, **options) as server:
        try:
            yield next(line.split()[-1] for line in server.stderr if "http://127.0.0.1" in line)
        finally:
            server.terminate()
            server.communicate()


def test_widgets_work_in_jupyterlab(visit, lab_url, tmp_path, large_photo):
    sources = [
        "from stn_utils.widgets import upload_explorer\nfigure = upload_explorer()\nfigure",
        "print('theta is', figure.theta.tolist(), getattr(figure.image, 'shape', None))",
        "from stn_utils.exercises import checks\nchecks(2)[1](None)",
    ]
    symptoms = nbformat.read(BUILT.parent.parent / "book/12-when-it-goes-wrong.ipynb", 4).cells
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(s) for s in sources])
    notebook.cells += [cell for cell in symptoms if cell.cell_type == "markdown"]
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, tmp_path / "try.ipynb")
    url = lab_url.replace("/lab?", "/lab/tree/try.ipynb?")
    page = visit(url, strict=False, viewport={"width": 1200, "height": 1800})
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
    )
    page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
    page.wait_for_function("jupyterapp.shell.currentWidget.model.cells.get(2).outputs.length")
    page.evaluate("void jupyterapp.shell.currentWidget.content.scrollToItem(0)")
    enter_theta(page, [0.5, 0, 0.25, 0, 1, -0.75])
    page.get_by_role("button", name="middle").press("ArrowDown")
    page.locator(".stn-live input[type=file]").set_input_files(large_photo)
    expect(page.locator(".stn-status")).to_have_text("<i>big.jpg")
    expected = r"\[\[0.5, 0.0, 0.25\], \[0.0, 1.0, -0.69\d+\]\] torch.Size\(\[3, 1440, 1080\]\)"
    assert re.search(expected, page.evaluate(RERUN_UNTIL_MATCH, [expected, TIMEOUT_MS]))

    field, status = page.get_by_role("textbox", name="answer"), page.locator(".stn-exercise p")
    field.click()
    page.keyboard.type("3")
    page.keyboard.press("Enter")
    expect(status).to_have_text("Correct.")
    page.keyboard.type("1")
    page.get_by_role("button", name="Check", exact=True).click()
    expect(status).to_contain_text("Not yet.")

    page.get_by_role("link", name="Other devices").first.click()
    expect(page.get_by_role("heading", name="Other devices")).to_be_in_viewport()

    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    page.evaluate("void jupyterapp.shell.currentWidget.content.scrollToItem(0)")
    page.locator(".stn-live input[type=file]").set_input_files(PHOTO)
    expect(page.locator(".stn-status")).to_contain_text("The kernel has restarted")
