"""Reports in headless Chromium."""

import json
import shutil
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from commands import QUICK, environment, record_of
from matplotlib.text import Text
from PIL import Image
from report_folders import CONV, TRAINING, invented_sweep

import runner
from runner.report.figures import Gallery
from runner.report.page import make_report

_OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)):
        pytest.skip("Chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=_OFFLINE, timeout=0)


@pytest.fixture
def page(browser):
    """A tab that fails the test if its page logs anything, opens a dialog or asks for another file."""
    tab, complaints = browser.new_page(viewport={"width": 1280, "height": 800}, offline=True), []
    tab.set_default_timeout(240_000)

    def note_request(request):
        is_the_page = request.is_navigation_request() and request.url.startswith("file:")
        if not (is_the_page or request.url.startswith("data:")):
            complaints.append(request.url)

    tab.on("request", note_request)
    for event in ("console", "pageerror"):
        tab.on(event, lambda message: complaints.append(str(message)))
    tab.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
    yield tab
    tab.close()
    assert not complaints


def visit(page, file):
    """Opens a copy of the page that has no other file beside it. Every picture must have been drawn."""
    page.goto(Path(shutil.copy(file, "alone.html")).absolute().as_uri())
    assert page.evaluate("[...document.images].filter(image => !image.naturalWidth).map(image => image.title)") == []


def visit_report(page, folder):
    make_report(folder).write(folder)
    visit(page, folder / "report.html")


def column(page, key):
    """The text of each visible job's cell."""
    index = page.locator(f"#jobs th[data-key='{key}']").evaluate("heading => heading.cellIndex")
    return page.locator(f"#jobs tbody tr:not([hidden]) > :nth-child({index + 1})").all_text_contents()


def lit(step, letter):
    cells = step.locator(f".lit[data-cell^='{letter}']")
    return cells.evaluate_all("cells => cells.map(cell => cell.dataset.cell.slice(1))")


@pytest.fixture(scope="module")
def textbook(tmp_path_factory):
    return runner.run("textbook", ["timing.repeats=8", "timing.per_layer=true", f"out={tmp_path_factory.mktemp('a')}"])


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """Its outputs are the slopes, negated. A pool of size 2 does not fit."""
    layers = [{"type": "activation", "fn": "leaky_relu"}, {"type": "pool"}]
    grid = {"set.pool.size": [1, 2], "set.activation.slope": [9, 100, -10], "seed": [0, 1]}
    config = {"input": {"source": [[-1]]}, "layers": layers, "sweep": {"grid": grid}}
    folder = runner.run(config, [*QUICK, f"out={tmp_path_factory.mktemp('b')}"]).dir
    make_report(folder).write(folder)
    return folder


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A training sweep of a small graph."""
    layers = [{"type": "residual", "layers": [CONV | {"filters": 1, "mode": "same"}]}, TRAINING["layers"][1]]
    config = TRAINING | {"layers": layers, "sweep": {"grid": {"train.lr": [0.001, 0.03], "seed": [0, 1]}}}
    return runner.run(config, [*QUICK, f"out={tmp_path_factory.mktemp('c')}"]).dir


@pytest.fixture(scope="module")
def pages(textbook, trained):
    """A folder of each kind with its report, and each figure's smallest text as a share of its width."""
    shares, add = {}, Gallery.add

    def measuring(gallery, figure, *arguments):
        picture = add(gallery, figure, *arguments)
        sizes = [text.get_fontsize() for text in figure.findobj(Text) if text.get_text()]
        shares[picture.uri] = min(sizes, default=72) / 72 / figure.get_figwidth()
        return picture

    folders = {"matrix": textbook.dir, "model": trained / "3", "sweep": trained}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Gallery, "add", measuring)
        for folder in folders.values():
            make_report(folder).write(folder)
    return folders, shares


def test_pointing_at_an_output_shows_its_window_and_its_sum(page, textbook, pages):
    visit(page, textbook.dir / "report.html")
    assert page.locator("nav button").all_text_contents() == [
        "Stack",
        "Step by step",
        "Feature maps",
        "Timing",
        "Reproduce",
    ]
    conv, _, pool = page.locator(".step").all()
    assert conv.locator("[data-working]").all_text_contents() == list("401230424")
    conv.locator("[data-cell='y2-1-0']").hover()
    assert lit(conv, "x") == [f"{row}-{column}-0" for row in (2, 3, 4) for column in (1, 2, 3)]
    expected = "0*1 + 1*0 + 0*1 + 0*0 + 0*1 + 1*0 + 1*1 + 1*0 + 1*1 = 2"
    assert conv.locator(".working").text_content() == expected.replace("*", "\N{MULTIPLICATION SIGN}")
    conv.locator("[data-cell='y0-2-0']").focus()
    assert (lit(conv, "y"), lit(conv, "x")[0]) == (["0-2-0"], "0-2-0")
    assert pool.locator(".working").text_content() == "max(4, 0, 2, 3) = 4"


def test_sorting(page, sweep):
    visit(page, sweep / "report.html")
    heading = page.locator("#jobs th[data-key='output_mean'] button")
    heading.click()
    assert column(page, "output_mean") == ["-100", "-100", "-9", "-9", "10", "10", *[""] * 6]
    heading.click()
    assert column(page, "output_mean") == ["10", "10", "-9", "-9", "-100", "-100", *[""] * 6]
    page.locator("#jobs th[data-key='status']").click(click_count=2)
    assert column(page, "status") == ["failed"] * 6 + ["completed"] * 6


def test_filtering(page, sweep):
    visit(page, sweep / "report.html")
    for text, jobs in [
        ("FAILED", range(6, 12)),
        ("slope > 9", [2, 3, 8, 9]),
        ("output_mean<0 seed=1", [1, 3]),
        ("completed Output mean >= -9 seed=0", [0, 4]),
        ("median time (ms)>0, activation.slope=-1,000%", [4, 5]),
        ("median time<0", []),
        ("?", []),
    ]:
        page.fill(".filters input", text)
        assert column(page, "job") == list(map(str, jobs)), text
    for text, reason in [("speed>2", 'no column is called "speed"'), ("seed>one", 'and "one" is not one')]:
        page.fill(".filters input", text)
        assert reason in page.locator(".filters output").inner_text()
        assert len(column(page, "job")) == 12
    page.fill(".filters input", "completed")
    page.select_option("select[data-key='set.activation.slope']", "-10")
    assert column(page, "job") == ["4", "5"]
    assert page.locator(".filters output").inner_text() == "2 of 12 jobs"
    page.goto("about:blank")
    page.go_back()
    page.wait_for_function("() => document.querySelector('#jobs tr[hidden]')", timeout=20_000)
    assert (page.input_value(".filters input"), column(page, "job")) == ("completed", ["4", "5"])


def test_failures_are_counted_and_each_has_its_reason(page, sweep):
    visit(page, sweep / "report.html")
    assert page.locator("h1 .status").all_text_contents() == ["6 of 12 failed"]
    assert ["a 2x2 window does not fit" in reason for reason in column(page, "error")] == [False] * 6 + [True] * 6
    assert page.locator("#jobs .error").inner_text().startswith("Jobs 6, 7, 8, 9, 10, 11: layers[1] (pool1)")


def test_a_row_opens_its_job(page, trained, pages):
    visit(page, trained / "report.html")
    page.locator("#jobs th[data-key='job']").click(click_count=2)
    page.locator("#jobs tbody tr").nth(1).click()
    opened, record = page.locator("dialog"), record_of(trained / "2")
    assert opened.locator("h2").inner_text() == "Job 2"
    assert opened.locator(".command").first.inner_text() == f"python -m runner rerun {trained.name}/2"
    counts = [int(text or 0) for text in opened.locator(".confusion td").all_text_contents()]
    assert counts == np.ravel(record["metrics"]["confusion_matrix"]).tolist()
    assert opened.locator(".curve b").all_text_contents() == ["loss", "accuracy", "F1"]
    # The training loss, read off the chart by its grid lines.
    chart = opened.locator(".curve").first
    heights = [float(line.get_attribute("d").split()[1]) for line in chart.locator("path[stroke='#e8ebf0']").all()]
    scale = np.polyfit(heights, np.array(chart.locator("text[text-anchor=end]").all_text_contents(), float), 1)
    points = [float(point.split(",")[1]) for point in chart.locator("polyline").first.get_attribute("points").split()]
    losses = [json.loads(line)["loss"] for line in (trained / "2/metrics.jsonl").read_text().splitlines()]
    np.testing.assert_allclose(np.polyval(scale, points), losses, rtol=1e-3)
    page.keyboard.press("Escape")
    assert opened.is_hidden()


def test_a_figure_is_enlarged_and_saved_at_the_size_of_a_slide(page, textbook, pages):
    visit(page, textbook.dir / "report.html")
    for file in ("timing.svg", "step-1-conv1.svg", "maps-conv1.png"):
        page.click(f"[data-file='{file}']")
        assert page.locator("dialog img").bounding_box()["width"] > 1000
        with page.expect_download() as download:
            page.click("text=Save as PNG")
        width, height = Image.open(download.value.path()).size
        assert download.value.suggested_filename == f"{file[:-4]}.png" and (width >= 1270 or height >= 715)
        page.click("text=Close")


# Those of the elements that reach past the page's edge.
OVERFLOWING = """selector => [...document.querySelectorAll(selector)]
    .filter(one => one.getBoundingClientRect().right > document.documentElement.clientWidth)
    .map(one => one.outerHTML.slice(0, 80))"""


@pytest.mark.parametrize("width", [390, 1280])
def test_every_kind_of_page_is_readable_and_whole(page, pages, width):
    folders, shares = pages
    page.set_viewport_size({"width": width, "height": 800})
    for folder in folders.values():
        visit(page, folder / "report.html")
        assert page.evaluate(OVERFLOWING, "body *:not(.scroll *, nav *, .planes *)") == []
        images = page.evaluate("[...document.images].map(image => [image.src, image.clientWidth])")
        assert min(shares.get(source, 12 / 352) * shown for source, shown in images) >= 10
    assert page.locator("#answer").bounding_box()["y"] < 200
    page.locator("#jobs .scroll").evaluate("box => { box.scrollLeft = 9999; box.scrollIntoView() }")
    name = page.locator("#jobs tbody th").last
    assert 0 <= name.bounding_box()["x"] < 100
    assert ("0.03" in name.evaluate("cell => getComputedStyle(cell, '::after').content")) == (width == 390)
    name.click()
    assert page.evaluate(OVERFLOWING, "dialog *") == []


def test_printing_cuts_no_table(page, pages):
    page.set_viewport_size({"width": 703, "height": 1000})  # A4 within its margins.
    cells = "[...document.querySelectorAll('.data tbody tr > *')].filter(c => c.offsetWidth).map(c => c.textContent)"
    for folder in pages[0].values():
        page.emulate_media(media="screen")
        visit(page, folder / "report.html")
        on_screen = page.evaluate(cells)
        page.emulate_media(media="print")
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        assert page.evaluate(OVERFLOWING, "body *") == []
        assert not Counter(filter(None, on_screen)) - Counter(page.evaluate(cells))
        assert page.evaluate("[...document.querySelectorAll('.scroll')].every(s => s.scrollHeight <= s.offsetHeight)")
    assert page.pdf(format="A4").startswith(b"%PDF")
    assert page.locator(".printed").count() == 0


def test_a_long_sum_shows_its_result_on_a_phone(page):
    config = {"input": {"source": [[1] * 12] * 12}, "layers": [{"type": "conv", "kernel": [[1] * 9] * 9}]}
    page.set_viewport_size({"width": 390, "height": 800})
    visit_report(page, runner.run(config, ["timing.repeats=0"]).dir)
    assert page.evaluate(OVERFLOWING, ".step *") == []
    box, result = (page.locator(selector).bounding_box() for selector in (".working", ".working b"))
    assert page.locator(".working b").text_content() == " = 81"
    assert box["y"] <= result["y"] < result["y"] + result["height"] <= box["y"] + box["height"]


HOSTILE = [
    "</script><script>alert(1)</script>",
    '"><img src=x onerror=alert(2)>',
    r"$\nothing{$ & {{ 7*7 }}",
    "_漢\x07",
]


def test_hostile_text_stays_text(page):
    np.savez("data.npz", x=np.random.default_rng(0).random((40, 2, 2, 1)), y=np.arange(40) % 4)
    config = {
        "name": HOSTILE[0],
        "description": HOSTILE[1],
        "input": {"source": "data.npz", "classes": HOSTILE},
        "layers": [{"type": "dense", "units": 4}],
        "train": {"epochs": 2},
        "sweep": {"grid": {"vars.text": HOSTILE[:3]}},
    }
    folder = runner.run(config, QUICK).dir
    for shown, figure in ((folder / "0", "confusion-matrix.svg"), (folder, "learning-curves.svg")):
        visit_report(page, shown)
        assert page.locator("h1").inner_text().startswith(HOSTILE[0])
        assert page.locator(".description").inner_text() == HOSTILE[1]
        assert page.locator("script").count() == 1
        assert page.locator("img:not([src^='data:'])").count() == 0
        assert HOSTILE[2] in ElementTree.parse(shown / "figures" / figure).getroot().itertext()
    assert column(page, "vars.text") == HOSTILE[:3]
    page.select_option("select[data-key='vars.text']", HOSTILE[1])
    assert column(page, "job") == ["1"]
    page.click("#jobs tbody tr:not([hidden])")
    assert page.locator(".confusion tr > th:first-child").nth(3).text_content() == HOSTILE[2]
    assert HOSTILE[1] in page.locator("dialog").inner_text()
    assert page.locator("dialog img").count() == 0


def shown_by_a_kernel(code):
    """The display data of a cell's last value."""
    pytest.importorskip("ipykernel")
    from jupyter_client import KernelManager

    manager, messages = KernelManager(transport="ipc"), []
    manager.start_kernel(env=environment(IPYTHONDIR=str(Path("ipython").absolute())))
    try:
        (client := manager.client()).start_channels()
        client.wait_for_ready(timeout=240)
        client.execute_interactive(code, output_hook=messages.append, timeout=240)
        client.stop_channels()
    finally:
        manager.shutdown_kernel(now=True)
    assert not [message["content"] for message in messages if message["msg_type"] in ("error", "display_data")]
    return next(message["content"]["data"] for message in messages if message["msg_type"] == "execute_result")


def test_a_notebook_shows_the_report_and_neither_reaches_the_other(page):
    shown = shown_by_a_kernel("import runner\nrunner.run('textbook', ['timing.repeats=0'])")
    assert not list(Path().rglob("report.html"))
    notebook = "<style>td { display: none }</style><h1>Notes</h1>"
    Path("notebook.html").write_text(f"<meta charset=utf-8>{notebook}{shown['text/html']}", encoding="utf-8")
    visit(page, Path("notebook.html"))
    report = page.frame_locator("iframe")
    report.get_by_role("button", name="Step by step").click()
    report.locator("[data-cell='y1-1-0']").first.hover()
    assert report.locator(".working").first.text_content().endswith("= 3")
    report.locator("[data-file='input.png']").click()
    with page.expect_download() as download:
        report.locator("text=Save as PNG").click()
    assert download.value.suggested_filename == "input.png"
    assert page.evaluate("document.querySelector('iframe').contentDocument") is None
    assert page.locator("h1").evaluate("heading => getComputedStyle(heading).fontSize") == "32px"


def test_a_thousand_jobs_stay_small_with_their_details(page, trained):
    """Each has more epochs and classes than its details keep."""
    rng, line = np.random.default_rng(0), json.loads((trained / "0/metrics.jsonl").read_text().splitlines()[0])
    scores = [key for key, value in line.items() if isinstance(value, float)]
    epochs = [line | {"epoch": epoch} | {key: rng.random() for key in scores} for epoch in range(1, 66)]
    metrics = {"confusion_matrix": rng.integers(0, 999, (24, 24)).tolist(), "classes": [f"{n:_>30}" for n in range(24)]}
    jobs = [
        ({"vars.a": job // 100, "vars.b": job // 10 % 10, "seed": job % 10}, metrics | {"median_ms": 1 + job / 7})
        for job in range(1000)
    ]
    folder = invented_sweep("large", trained / "0", jobs, "".join(json.dumps(one) + "\n" for one in epochs))
    visit_report(page, folder)
    assert (folder / "report.html").stat().st_size < 20e6
    page.locator("#jobs th[data-key='median_ms']").click(click_count=2)
    assert column(page, "job") == [str(job) for job in reversed(range(1000))]
    page.locator("#jobs tbody tr").first.click()
    assert page.locator("dialog .command").first.inner_text().endswith("large/999")
    assert (page.locator("dialog polyline").count(), page.locator(".confusion td").count()) == (6, 400)


def test_pointing_at_a_gradient_shows_its_sum(page):
    visit_report(page, runner.run("backprop", ["+set.pool.kind=avg", *QUICK]).dir)
    _, pool, relu, kernel, conv = page.locator("#backpropagation .step").all()

    def working(step, cell):
        step.locator(f"[data-cell='d{cell}-0']").hover()
        return step.locator(".working").text_content().replace("\N{MULTIPLICATION SIGN}", "*")

    assert working(pool, "0-1") == "1*0.25 = 0.25"
    assert working(pool, "2-2") == "no output changes with this cell: gradient = 0"
    assert working(relu, "0-1") == "0.25*relu\N{PRIME}(0) = 0.25*0 = 0"
    assert working(conv, "1-1") == "0.25*1 + 0*0 + 0.25*0 + 0.25*1 = 0.5"
    assert lit(conv, "g") == lit(conv, "k") == ["0-0-0", "0-1-0", "1-0-0", "1-1-0"]
    assert working(kernel, "0-0").endswith("= 0.75")
    assert lit(kernel, "x") == [f"{row}-{column}-0" for row in range(3) for column in range(3)]
