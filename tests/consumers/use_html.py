"""use_html.py REPORT

Works an HTML report of the `demo` workload in Chromium, by pointer and by keyboard, on a laptop's screen and a phone's.
Prints {errors, and what each trial left on the screen}.
"""

import json
import sys
from pathlib import Path
from typing import Any

from browser import Page, browser
from read_html import HELPERS, show

LAPTOP, PHONE = (1366, 600), (390, 700)
MORE_HELPERS = """
const titled = (title) => all(".card").find((card) => texts("h2", card)[0] === title);
const button = (title, text) => all("button", titled(title)).find((it) => it.textContent === text);
const column = (title, heading) => rowsOf(titled(title)).map((row) => row[heading]);
const box = (node) => node.getBoundingClientRect();
const tooltip = () => all("#tip:not([hidden]) > div", document).map((line) => line.textContent);
const bar = document.querySelector("nav");
/** The labels of a chart that overlap another, repeat on their axis, or stick out of the chart. */
const badLabels = () => all("svg").flatMap((chart) => {
  const labels = all("text", chart).map((node) => ({ ...box(node).toJSON(), text: node.textContent, axis: node.getAttribute("text-anchor") }));
  const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom - 1 && b.top < a.bottom - 1;
  const clash = (a, b) => a !== b && (overlap(a, b) || (a.text === b.text && a.axis === b.axis));
  return labels.filter((a) => a.left < box(chart).left - 1 || a.right > box(chart).right + 1 || labels.some((b) => clash(a, b))).map((a) => a.text);
});
"""
TRY_SORTS = """{
  const original = rowsOf(titled("Task tree"));
  const [descending, ascending, third] = [1, 2, 3].map(() => (button("Task tree", "count").click(), rowsOf(titled("Task tree"))));
  const undone = (button("Task tree", "task").click(), button("Task tree", "Undo sort").click(), rowsOf(titled("Task tree")));
  const filtered = (type(all("input", titled("Task tree"))[0], "  cudaLaunchKernel "), column("Task tree", "task"));
  ({ original, descending, ascending, third, undone, filtered });
}"""
READ_CHOICES = """({
  sites: column("Leaks", "allocated at"),
  sorted: texts("th[aria-sort=ascending]"),
  typed: all("input").map((input) => input.value).filter(Boolean),
  graph: texts(".button[aria-pressed=true]"),
  found: texts(".found")[0],
})"""
READ_HISTOGRAM = """({
  tab: location.hash,
  function: all("select")[0].value,
  inView: box(all(".histogram")[0]).top >= box(bar).bottom && box(all(".histogram")[0]).bottom <= innerHeight,
})"""
COPY_STACK = """{
  all("tr.row", titled("Leaks"))[0].click();
  getSelection().selectAllChildren(all(".stack")[0]);
  getSelection().toString();
}"""
# Whatever is wider than its room, once every row is open.
READ_OVERFLOW = """{
  all("tr.row[aria-expanded=false], details:not([open]) summary").forEach((row) => row.click());
  const wide = [document.documentElement, ...all(".scroll")].filter((node) => node.scrollWidth > node.clientWidth);
  wide.map((node) => node.textContent.slice(0, 60));
}"""


def prepare(page: Page) -> None:
    page.evaluate(HELPERS + MORE_HELPERS)
    page.settle()


def focus(page: Page, element: str) -> None:
    """Arrives at an element by the Tab key."""
    page.evaluate(f"{element}.focus()")
    page.press("Tab", shift=True)
    page.press("Tab")
    page.settle()


def after(page: Page, keys: str, script: str = "tooltip()") -> Any:
    for key in keys.split():
        page.press(key.removeprefix("Shift+"), shift=key.startswith("Shift+"))
    page.settle()
    return page.evaluate(script)


def try_tables(page: Page) -> dict[str, Any]:
    show(page, "tasks")
    tree = page.evaluate(TRY_SORTS)
    show(page, "memory")
    trends = page.evaluate("button('Leaks', 'trend').click(), column('Leaks', 'allocated at')")
    copied = page.evaluate(COPY_STACK)
    focus(page, "all('.fold summary')[0]")
    folds = [after(page, keys, "texts('.fold [open] li')") for keys in ["", "Enter", "Enter"]]
    scrolled = page.evaluate("scrollTo(0, 500), scrollY")
    show(page, "calls")
    return {"tree": tree, "trends": trends, "copied": copied, "folds": folds, "scrolled": [scrolled, page.evaluate("scrollY")]}


def try_reload(page: Page) -> dict[str, Any]:
    show(page, "memory")
    page.evaluate("button('Leaks', 'allocated at').click(), button('Flame graph', 'Bytes allocated').click()")
    page.evaluate("all('input').forEach((input) => type(input, ' Record_ '))")
    before = page.evaluate(READ_CHOICES)
    show(page, "calls")
    page.reload()
    prepare(page)
    show(page, "memory")
    kept = page.evaluate(READ_CHOICES)
    page.evaluate("all('input').forEach((input) => type(input, ''))")
    return {"before": before, "after": kept}


def try_keyboard(page: Page) -> dict[str, Any]:
    show(page, "memory")
    focus(page, "all('.flame [tabindex=\"0\"]')[0]")
    width = "parseFloat(document.activeElement.style.width)"
    flame = {keys: after(page, keys, f"[tooltip()[0], {width}]") for keys in ["ArrowDown", "ArrowRight", "Enter", "Escape", "ArrowUp"]}
    focus(page, "all('.plot')[0]")
    zoomed = "!button('Memory over time', 'Reset zoom').hidden"
    chart = [after(page, keys, f"[tooltip()[0], {zoomed}]") for keys in ["Home", "ArrowRight", "Shift+ArrowRight Enter", "Escape"]]
    focus(page, "button('Leaks', 'trend')")
    helped = [after(page, ""), after(page, "Escape")]
    show(page, "calls")
    focus(page, "all('.plot')[0]")
    bins = [after(page, keys) for keys in ["", "ArrowRight", "Tab"]]
    # Going backwards brings each row in at the top of the window, where the tab bar is.
    page.evaluate("all('[tabindex=\"0\"]').at(-1).focus()")
    hidden = "box(document.activeElement).top < box(bar).bottom"
    covered = sum(after(page, "Shift+Tab", hidden) for _ in range(45))
    return {"flame": flame, "chart": chart, "help": helped, "bins": bins, "covered": covered}


def try_layout(page: Page) -> dict[str, Any]:
    """Finds the faults of each tab's charts, and of each function's histogram."""
    labels, unmarked = [], []
    for tab in page.evaluate("all('a', bar).map((link) => link.hash.slice(1))"):
        show(page, tab)
        labels += page.evaluate("badLabels()")
    show(page, "calls")
    page.evaluate("all('.more:not([hidden])').forEach((it) => it.click())")
    for name in page.evaluate("texts('option')"):
        page.evaluate(f"button('Calls', {json.dumps(name)}).click()")
        page.settle()
        labels += page.evaluate("badLabels()")
        unmarked += [] if "p99" in page.evaluate("texts('.histogram text')") else [name]
    show(page, "overview")
    clicked = page.evaluate("{ const link = all('.link').at(-1); link.click(); link.textContent }")
    page.settle()
    return {"bad_labels": labels, "without_p99": unmarked, "clicked": clicked, "histogram": page.evaluate(READ_HISTOGRAM)}


def try_phone(page: Page) -> dict[str, Any]:
    arrows, overflow = [], []
    headings: dict[str, Any] = {}
    for tab in page.evaluate("all('a', bar).map((link) => link.hash.slice(1))"):
        show(page, tab)
        arrows.append(page.evaluate("['::before', '::after'].map((end) => getComputedStyle(bar, end).visibility === 'visible')"))
        overflow += page.evaluate(READ_OVERFLOW)
        headings |= page.evaluate("Object.fromEntries(tables().map((it) => [texts('h2', it)[0], texts('th:not([hidden])', it)]))")
    show(page, "calls")
    opened = page.evaluate("texts('dt', all('.detail', titled('Calls'))[0])")
    return {"arrows": [arrows[0], arrows[-1]], "overflow": overflow, "headings": headings, "opened": opened}


def use(page: Page, file: Path) -> dict[str, Any]:
    page.resize(*LAPTOP)
    page.open(file)
    prepare(page)
    seen = {**try_tables(page), "keyboard": try_keyboard(page), "reload": try_reload(page), "laptop": try_layout(page)}
    page.resize(*PHONE)
    page.settle()
    return {**seen, "phone": try_layout(page) | try_phone(page), "errors": page.errors()}


if __name__ == "__main__":
    with browser() as chromium:
        print(json.dumps(use(chromium, Path(sys.argv[1]))))
