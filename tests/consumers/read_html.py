"""read_html.py REPORT [FOLDER]

Uses an HTML report in Chromium: opens every tab and every row, and tries the sorting, filtering, zooming and searching.
Prints {errors, requests, tags, tabs: {id: {text, tables: {title: [{heading: cell}]}, charts}}, and what each trial
left on the screen}. With FOLDER, it saves a light and a dark screenshot of each tab there.
"""

import json
import sys
from pathlib import Path
from typing import Any

from browser import Page, browser

HELPERS = """
const all = (selector, inside = document.querySelector(".tab:not([hidden])")) => [...inside.querySelectorAll(selector)];
const texts = (selector, inside) => all(selector, inside).map((node) => node.textContent);
const type = (input, text) => ((input.value = text), input.dispatchEvent(new Event("input")));
const rowsOf = (card) =>
  all("tr.row", card).map((row) => Object.fromEntries(texts("th", card).map((name, at) => [name, row.cells[at].textContent])));
const tables = () => all(".card:has(table)");
"""
USE_TAB = """(async () => {
all(".more:not([hidden])").forEach((button) => button.click());
all("tr.row[aria-expanded], summary").forEach((row) => row.click());
for (const select of all("select")) {
  for (let at = select.length - 1; at >= 0; at--) await ((select.selectedIndex = at), select.dispatchEvent(new Event("change")));
}
for (const kind of [".plot", "svg g", "svg > rect", "th.explained button", ".flame div"]) {
  all(kind).slice(0, 3).forEach((node) => node.dispatchEvent(new MouseEvent("mousemove")));
}
})()"""
READ_TAB = """({
  text: document.body.innerText,
  tables: Object.fromEntries(tables().map((card) => [texts("h2", card)[0], rowsOf(card)])),
  charts: Object.fromEntries(all(".card:has(svg)").map((card) => [texts("h2", card)[0], texts(".legend button", card)])),
})
"""
TRY_TABLE = """{
  const [card] = tables();
  const sorted = () => (all("th button", card).find((it) => it.textContent === "bytes").click(), rowsOf(card).map((row) => row["allocated at"]));
  ({ descending: sorted(), ascending: sorted(), filtered: (type(all("input", card)[0], "PINNED_"), rowsOf(card).map((row) => row["allocated at"])) });
}"""
TRY_FLAME = """{
  const [card] = all(".card:has(.flame)");
  const press = (label) => all("button, .flame div", card).find((node) => node.textContent.startsWith(label)).click();
  const widths = () => Object.fromEntries(all(".flame div", card).map((node) => [node.textContent, parseFloat(node.style.width)]));
  const whole = widths();
  const zoomed = (press("second_device_leak"), widths());
  const found = (press("Reset zoom"), type(all("input", card)[0], "growing"), texts(".found", card)[0]);
  ({ whole, zoomed, found, allocated: (press("Bytes allocated"), widths()) });
}"""


def show(page: Page, tab: str) -> None:
    page.evaluate(f"document.querySelector('nav a[href=\"#{tab}\"]').click()")
    page.settle()


def main() -> None:
    with browser() as page:
        page.resize(1400, 900)
        page.open(Path(sys.argv[1]))
        page.evaluate(HELPERS)
        tabs: dict[str, Any] = {}
        for tab in page.evaluate("all('nav a', document).map((link) => link.hash.slice(1))"):
            show(page, tab)
            for scheme in ["dark", "light"] if sys.argv[2:] else []:
                page.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
                page.screenshot(Path(sys.argv[2]) / f"{tab}-{scheme}.png")
            page.evaluate(USE_TAB)
            tabs[tab] = page.evaluate(READ_TAB)
        read = {"tabs": tabs, "tags": page.evaluate("[...new Set(all('*', document.body).map((it) => it.localName))]")}
        show(page, "memory")
        if "second_device_leak" in tabs["memory"]["text"]:
            read |= {"table": page.evaluate(TRY_TABLE), "flame": page.evaluate(TRY_FLAME)}
        print(json.dumps({**read, "errors": page.errors(), "requests": page.requests()}))


if __name__ == "__main__":
    main()
