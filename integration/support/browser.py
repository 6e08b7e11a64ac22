"""browser.py URL WIDTH KEY [SCREENSHOT]: opens the page, looks the key up, and prints what is shown as JSON."""

import json
import shutil
import sys

from playwright.sync_api import sync_playwright

SHOWN = """() => {
  const series = (id) => Object.fromEntries(Chart.getChart(id).data.datasets.map((one) => [one.label, one.data]));
  const all = (selector) => [...document.querySelectorAll(selector)];
  return JSON.stringify({
    actives: series("actives"),
    growth: series("growth"),
    retention: all("#retention tr").map((row) => [...row.cells].map((cell) => cell.innerText)),
    arrays: all(".bars").map((bars) => bars.ariaLabel),
    found: document.getElementById("found").innerText,
    health: document.getElementById("health").innerText,
    title: document.title,
    images: document.images.length,
    page_width: document.documentElement.scrollWidth,
  });
}"""

url, width, key, *screenshot = sys.argv[1:]
complaints, requests = [], []
with sync_playwright() as playwright:
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])))
    page = playwright.chromium.launch(executable_path=program).new_page(viewport={"width": int(width), "height": 800})
    page.set_default_timeout(60_000)
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(url)
    page.wait_for_selector("#retention > *")
    page.fill("#key input", key)
    page.click("#lookup button")
    page.wait_for_selector(".bars")
    shown = json.loads(page.evaluate(SHOWN))
    for path in screenshot:
        page.screenshot(path=path, full_page=True)
foreign = [request for request in requests if not request.startswith(url)]
print(json.dumps({**shown, "complaints": complaints, "foreign_requests": foreign}))
