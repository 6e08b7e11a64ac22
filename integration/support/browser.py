"""One Chromium for all tests, each with a page of its own. Each line of input is [function, arguments] as JSON."""

import csv
import http.client
import http.server
import io
import json
import shutil
import sys
import threading
import traceback
import urllib.parse

from playwright.sync_api import sync_playwright

SHOWN = """() => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const visible = (selector) => all(selector).filter((part) => part.checkVisibility());
  const text = (selector) => document.querySelector(selector).innerText;
  const chart = (id) => window.Chart?.getChart(id);
  const series = (id, read) =>
    Object.fromEntries(chart(id)?.data.datasets.map((one, at) => [one.label, read(one, at)]) ?? []);
  const values = (one) => one.data.map((value) => (Object.is(value, -0) ? "-0" : value));
  const dashed = (_, at) => chart("actives").getDatasetMeta(at).dataset.segments
    .filter(({ style }) => style?.borderDash?.length).map(({ start, end }) => [start, end]);
  const rows = (selector) => visible(`${selector} tr`).map((row) => [...row.cells].map((cell) => cell.innerText));
  const facts = (selector) =>
    Object.fromEntries(all(`${selector} dt`).map((dt) => [dt.innerText, dt.nextSibling.innerText]));
  const [red, green] = getComputedStyle(document.querySelector("#verdict")).color.match(/\\d+/g).map(Number);
  return JSON.stringify({
    verdict: [text("#verdict"), green > 2 * red ? "green" : red > 2 * green ? "red" : "grey"],
    notice: text("#notice"),
    outage: text("#outage"),
    choices: all("#model, #last, #horizon, #cells").map((select) => select.value),
    split: Object.fromEntries(visible("#by, #active, #state, #chart").map(({ id, value }) => [id, value])),
    filters: visible("#filters button").map((button) => button.innerText),
    downloads: visible("[id$=-csv]:enabled").length,
    focus: document.activeElement.id,
    figures: facts("#figures"),
    labels: chart("actives")?.data.labels,
    actives: series("actives", values),
    dashed: series("actives", dashed),
    warming_up: text("#warming-up"),
    growth: series("growth", values),
    tooltip: chart("growth")?.tooltip.body?.flatMap(({ lines }) => lines),
    actives_table: rows("#actives-table"),
    growth_table: rows("#growth-table"),
    metric: series("metric", values),
    metric_note: text("#metric-note"),
    metric_table: rows("#metric-table"),
    retention: rows("#retention"),
    no_retention: document.querySelector("#retention caption")?.innerText,
    form: all("#lookup input").map((input) => input.value),
    found: text("#found"),
    row: facts("#found"),
    bars: all(".bars").map((bars) => [...bars.children].map((bar) => bar.offsetHeight)),
    arrays: rows("#found"),
    health: facts("#health"),
    selection: String(getSelection()),
    address: location.href,
    title: document.title,
    images: document.images.length,
    page_width: document.documentElement.scrollWidth,
  });
}"""

pages = []


def open_page(url, width, password):
    """Its zone is none of the tests', so that a time in the browser's own would show."""
    login = {"username": "me", "password": password} if password else None
    size = {"width": width, "height": 800}
    page = browser.new_page(viewport=size, has_touch=True, http_credentials=login, timezone_id="Pacific/Honolulu")
    page.set_default_timeout(60_000)
    base, faults = urllib.parse.urljoin(url, "."), []
    # A status such as 404 is an answer, which the page shows.
    page.on("console", lambda line: line.text.startswith("Failed to load resource") or faults.append(line.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("request", lambda request: request.url.startswith(base) or faults.append(f"it asked for {request.url}"))
    pages.append((page, faults))
    page.goto(url)
    return len(pages) - 1


def shown(number):
    page, faults = pages[number]
    assert not faults, faults
    return json.loads(page.evaluate(SHOWN))


def act(number, method, arguments):
    """Calls a method of Playwright's Page."""
    result = getattr(pages[number][0], method)(*arguments)
    return result if isinstance(result, str | int) else None


def spoken(number, selector):
    """What a screen reader is given."""
    return pages[number][0].locator(selector).aria_snapshot()


def download(number, button):
    """The file that a button gives."""
    page = pages[number][0]
    with page.expect_download() as started:
        page.press(f"{button}:enabled", "Enter")
    text = started.value.path().read_bytes().decode()
    rows = csv.reader(io.StringIO(text.removeprefix("\ufeff"), newline=""), strict=True)
    return {"name": started.value.suggested_filename, "text": text, "rows": list(rows)}


def proxy(address, prefix):
    """Serves `address` under a path, which it strips as nginx would. Returns its own address."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(f"{prefix}/"):
                return self.send_error(404)
            try:
                upstream = http.client.HTTPConnection(address)
                upstream.request("GET", self.path.removeprefix(prefix), headers={**self.headers, "Host": "bi.example"})
                answer = upstream.getresponse()
                body = answer.read()
            except (OSError, http.client.HTTPException):
                return self.send_error(502)
            self.send_response_only(answer.status)
            for header in answer.getheaders():
                self.send_header(*header)
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"127.0.0.1:{server.server_port}"


with sync_playwright() as playwright:
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])))
    browser = playwright.chromium.launch(executable_path=program)
    for function, arguments in map(json.loads, sys.stdin):
        try:
            print(json.dumps({"result": globals()[function](*arguments)}), flush=True)
        except Exception:
            print(json.dumps({"error": traceback.format_exc()}), flush=True)
