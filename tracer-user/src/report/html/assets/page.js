// The header and the tabs. A tab is built when it is first shown, and the address names it.

function tilesBlock({ tiles }) {
  const tile = ([label, value, detail]) =>
    html("div", { class: "card tile" }, html("span", {}, label), html("strong", {}, value), html("span", {}, detail));
  return html("div", { class: "tiles" }, tiles.map(tile));
}

function findingsBlock({ findings }) {
  const finding = ({ message, details, stack }) =>
    html(
      "div",
      { class: "finding" },
      html("strong", {}, message),
      details.map((text) => html("p", {}, text)),
      stack !== null && html("details", {}, html("summary", {}, "Stack"), stackList(stack)),
    );
  return card("Findings", null, findings.length > 0 ? findings.map(finding) : note("Nothing stands out."));
}

const listBlock = ({ title, items }) => card(title, null, html("ul", {}, items.map((item) => html("li", {}, item))));

const BLOCKS = {
  tiles: tilesBlock,
  findings: findingsBlock,
  pictures: picturesBlock,
  list: listBlock,
  table: tableBlock,
  chart: chartBlock,
  latency: latencyBlock,
  flames: flameBlock,
};

const tabs = report.tabs.map((tab) => ({ ...tab, link: html("a", { href: `#${tab.id}` }, tab.title), node: null }));
const main = html("main");

function showTab() {
  const chosen = tabs.find((tab) => `#${tab.id}` === location.hash) ?? tabs[0];
  chosen.node ??= main.appendChild(html("div", { class: "tab" }, chosen.blocks.map((block) => BLOCKS[block.kind](block))));
  for (const tab of tabs) {
    if (tab.node) tab.node.hidden = tab !== chosen;
    if (tab === chosen) tab.link.setAttribute("aria-current", "page");
    else tab.link.removeAttribute("aria-current");
  }
  tip.hide();
}

document.body.prepend(
  html("header", {}, html("span", { class: "brand" }, "gputrace"), html("h1", {}, report.subject), report.lead.map((line) => html("p", {}, line))),
  html("nav", {}, tabs.map((tab) => tab.link)),
  html("p", { class: "banner", hidden: report.complete ? "" : null }, "Incomplete: calls were, or may have been, missed. ", html("a", { href: "#run" }, "See why.")),
  main,
);
addEventListener("hashchange", showTab);
showTab();
