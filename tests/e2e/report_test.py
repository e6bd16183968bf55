"""The report in headless Chromium: what it shows, and that it stays silent, offline and safe.

Run it from the repository's root, with //tools:grapnel and //tools:demo_model built. Where
$SCREENSHOTS names a folder, each test leaves a picture of its page there.
"""

import csv
import itertools
import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

TOOLS = Path("bazel-bin/tools").resolve()
HOSTILE_NAMES = [
    "</script><script>window.injected=1</script>",
    '<img src=x onerror="window.injected=1">/inner',
    "<!--<script>",
    "=HYPERLINK(1)",
    "+1,\"quoted\";'x'",
    "a|b`c`*d*[e](f)",
    "/*DATA*/${x}$&\\u003c",
    "__proto__/constructor",
    "é漢字😀\u2028\u202eend",
    "line\nbreak",
    "long" * 500,
]
INPUT = """node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }
  attr { key: "shape" value { shape { dim { size: 64 } } } } }"""
COUNT_PAINTED = """canvas => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  let colored = 0;
  for (let i = 0; i < data.length; i += 4) colored += data[i + 3] > 0 && Math.abs(data[i] - data[i + 2]) > 80;
  return colored;
}"""


def chain(names):
    """A graph with one op of each name, each of which reads the one before."""
    quoted = ['"' + "".join(f"\\{byte:03o}" for byte in name.encode()) + '"' for name in ["x", *names]]
    nodes = (
        f'node {{ name: {name} op: "{("Tanh", "Sin", "Neg")[i % 3]}" input: {before} }}'
        for i, (before, name) in enumerate(itertools.pairwise(quoted))
    )
    return "\n".join([INPUT, *nodes]).replace(" input:", ' attr { key: "T" value { type: DT_FLOAT } } input:')


class ReportTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        playwright = cls.enterClassContext(sync_playwright())
        cls.browser = playwright.chromium.launch(executable_path="/usr/bin/chromium")
        cls.addClassCleanup(cls.browser.close)
        expect.set_options(timeout=30_000)

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(suffix=" é")))
        self.page = self.browser.new_page(viewport={"width": 1280, "height": 800})
        self.addCleanup(self.page.close)
        self.complaints, self.requests = [], []
        self.page.on("console", lambda message: self.complaints.append(message.text))
        self.page.on("pageerror", lambda error: self.complaints.append(error.stack))
        self.page.on("request", lambda request: self.requests.append(request.url))

    def tearDown(self):
        if folder := os.environ.get("SCREENSHOTS"):
            self.page.screenshot(path=Path(folder) / f"{self._testMethodName}.png", full_page=True)
        self.assertEqual(self.complaints, [])
        self.assertEqual(self.requests, [(self.folder / "report.html").as_uri()])

    def open_report(self, model, *flags):
        """Gives the report's data, read from the file as plain text."""
        path = self.folder / "report.html"
        subprocess.run([TOOLS / "grapnel", "report", model, "-o", path, *flags], check=True, stdout=subprocess.DEVNULL)
        self.page.goto(path.as_uri())
        return json.loads(path.read_text().split('id="data">')[1].split("</script>")[0])

    def open_graph(self, text, *flags, name="model.pbtxt"):
        (self.folder / name).write_text(text)
        return self.open_report(self.folder / name, "--simulate", "--passes", "none", *flags)

    def demo_model(self):
        subprocess.run([TOOLS / "demo_model", self.folder / "demo.pb"], check=True)
        return self.folder / "demo.pb"

    def column(self, index):
        return self.page.locator(f"#nodes tbody td:nth-child({index})")

    def save(self, section, label):
        with self.page.expect_download() as saved:
            self.page.locator(section).get_by_role("button", name=label, exact=True).click()
        return Path(saved.value.path()).read_text()

    def test_a_measured_model(self):
        data = self.open_report(self.demo_model(), "--budget", "2", "--threads", "1", "--steps", "12")
        page = self.page

        expect(page.locator("h1")).to_have_text(
            f"A step takes {page.evaluate('formatTime(step.median)')} in grapnel's own runtime"
        )
        expect(page.locator("#guesses")).to_contain_text(f"{data['inputs'][0]['name']} [1, ")
        expect(page.locator("#figures")).to_contain_text("in TensorFlow–not measured")
        for answer in ("h1", "#guesses", "#where .share", "#advice li"):
            expect(page.locator(answer).first).to_be_in_viewport(ratio=1)
        expect(page.locator("#where .share").first).to_contain_text(data["ops"][0]["name"])
        expect(page.locator("section[hidden]")).to_have_count(0)
        expect(page.locator("#passes tbody tr").first).to_contain_text(f"{data['speedup']['low']:.2f}×")
        expect(page.locator("#devices")).to_contain_text("h100")
        self.assertNotRegex(page.locator("body").inner_text(), r"NaN|undefined|Infinity|null|\b_[A-Z]")
        expect(page.locator("#rewrites")).to_contain_text("Conv2D + ")
        for chart in ("#load", "#timeline", "#memory", "#roofline", "#prediction"):
            self.assertGreater(page.locator(f"{chart} canvas").evaluate(COUNT_PAINTED), 50, chart)

        expect(page.locator("#load tbody td:first-child")).to_have_text([str(row["clients"]) for row in data["load"]])
        self.assertEqual([data["load"][0][key] for key in ("clients", "errors")], [1, 0])
        expect(page.locator("#load tbody tr").first).to_contain_text(
            page.evaluate("formatTime(report.load[0].latency_us.p99)")
        )

        page.get_by_role("searchbox").fill("STAGE64 conv")
        expected = sorted(n["label"] for n in data["nodes"] if "stage64" in n["label"] and "conv" in n["label"])
        page.locator("#nodes").get_by_role("button", name="name").click()
        expect(self.column(1)).to_have_text(expected)
        page.locator("#nodes").get_by_role("button", name="name").click()
        expect(self.column(1)).to_have_text(expected[::-1])
        page.get_by_role("searchbox").fill("")

        page.set_viewport_size({"width": 390, "height": 800})
        page.emulate_media(color_scheme="dark")
        self.assertLessEqual(page.evaluate("document.documentElement.scrollWidth"), 390)

    def test_scopes_open_and_the_timeline_zooms(self):
        self.open_report(self.demo_model(), "--simulate", "--passes", "none", "--compare", "none", "--budget", "0")
        page = self.page
        page.locator("#scopes .box", has_text="stage64").click()
        expect(page.locator("#scopes [aria-current]")).to_have_text("stage64")

        timeline = page.locator("#timeline canvas")
        timeline.hover(position={"x": 600, "y": 25})
        expect(page.get_by_role("tooltip")).to_contain_text("float32[")
        whole = timeline.screenshot()
        timeline.drag_to(timeline, source_position={"x": 300, "y": 25}, target_position={"x": 500, "y": 25})
        self.assertNotEqual(timeline.screenshot(), whole)
        page.get_by_role("button", name="Zoom out").click()

    def test_the_scope_graph_works_from_the_keyboard(self):
        self.open_graph(chain(["a/x", "a/y", "PartitionedCall/b/c/x", "PartitionedCall/b/c/y", "b/z", "last"]))
        page, keys = self.page, self.page.keyboard
        boxes, focused = page.locator("#scopes .box .name"), page.locator(".box:focus .name")
        expect(boxes).to_have_text(["a", "b", "last"])
        expect(page.locator("#scopes path")).to_have_count(2)
        colors = page.locator(".box").evaluate_all("boxes => boxes.map(box => getComputedStyle(box).backgroundColor)")
        self.assertEqual(len(set(colors)), 3)

        page.locator("#scopes .trail button").focus()
        for key in ("Tab", "ArrowDown", "Enter"):
            keys.press(key)
        expect(boxes).to_have_text(["c", "z"])
        keys.press("Enter")
        expect(boxes).to_have_text(["x", "y"])
        keys.press("Escape")
        keys.press("Escape")
        expect(focused).to_have_text("b")
        keys.press("End")
        keys.press("Enter")
        expect(self.column(1)).to_have_text(["last"])
        expect(page.get_by_role("searchbox")).to_be_focused()

    def test_hostile_names_stay_text(self):
        name = "<b>it's.pbtxt"
        data = self.open_graph(chain(HOSTILE_NAMES), name=name)
        self.assertLessEqual(set(HOSTILE_NAMES), {node["name"] for node in data["nodes"]})
        titles = self.column(1).evaluate_all("cells => cells.map(cell => cell.title)")
        self.assertLessEqual(set(HOSTILE_NAMES), set(titles))
        self.assertIn(HOSTILE_NAMES[0], self.column(1).all_text_contents())
        expect(self.page.locator("#subject")).to_contain_text(name)
        self.assertIn(HOSTILE_NAMES[0], self.page.locator(".box .name").all_text_contents())
        self.page.locator("#timeline canvas").hover(position={"x": 400, "y": 25})
        expect(self.page.locator("img, b")).to_have_count(0)
        expect(self.page.locator("script")).to_have_count(2)
        self.assertIsNone(self.page.evaluate("window.injected"))
        self.assertLessEqual(self.page.evaluate("document.documentElement.scrollWidth"), 1280)

        saved = {row[0] for row in csv.reader(self.save("#nodes", "CSV").splitlines(keepends=True))}
        self.assertLessEqual({"'=HYPERLINK(1)", "'+1,\"quoted\";'x'", "line\nbreak", HOSTILE_NAMES[0]}, saved)
        self.assertIn(r"| a\|b\`c\`\*d\*\[e\](f) |", self.save("#nodes", "Markdown"))

    def test_fifty_thousand_nodes_make_few_elements(self):
        names = [f"b{i // 100}/n{i}" for i in range(50_000)]
        data = self.open_graph(chain(names), "--budget", "0", "--compare", "none")
        self.assertEqual(len(data["nodes"]), 50_001)
        self.assertLess(self.page.locator("*").count(), 1500)
        while self.page.locator(".box.opens").count():
            self.page.locator(".box.opens").last.click()
            self.assertLessEqual(self.page.locator(".box").count(), 16)
        expect(self.page.locator("#scopes .trail")).to_contain_text("b499")
        self.page.locator("#nodes").get_by_role("button", name="name").click()
        self.page.get_by_role("searchbox").fill("n49999")
        expect(self.column(1)).to_have_text(["b499/n49999"])
        self.assertGreater(self.page.locator("#timeline canvas").evaluate(COUNT_PAINTED), 50)

    def test_a_step_that_does_nothing(self):
        self.open_graph(INPUT, "--fetch", "x")
        self.assertNotRegex(self.page.locator("body").inner_text(), "NaN|undefined|Infinity|null")


if __name__ == "__main__":
    unittest.main()
