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

const tabLink = ({ id, title }) => html("a", { href: `#${id}`, onclick: () => scrollTo(0, 0) }, title);
const tabs = report.tabs.map((tab) => ({ ...tab, link: tabLink(tab), node: null }));
const [nav, main] = [html("nav", { onscroll: markOverflow }, tabs.map((tab) => tab.link)), html("main")];

/** Puts an arrow at each end of the tab bar that has more tabs beyond it. */
function markOverflow() {
  nav.classList.toggle("more-left", nav.scrollLeft > 1);
  nav.classList.toggle("more-right", nav.scrollLeft + nav.clientWidth < nav.scrollWidth - 1);
}

/** Shows a tab at once. Setting `location.hash` would show it only after the caller has returned. */
function openTab(id) {
  if (location.hash === `#${id}`) return;
  history.pushState(choices.all, "", `#${id}`);
  showTab();
  scrollTo(0, 0);
}

function showTab() {
  const chosen = tabs.find((tab) => `#${tab.id}` === location.hash) ?? tabs[0];
  // The second argument is the key under which a block keeps the reader's choices.
  const build = (block) => BLOCKS[block.kind](block, `${chosen.id}/${block.title ?? block.kind}`);
  chosen.node ??= main.appendChild(html("div", { class: "tab" }, chosen.blocks.map(build)));
  for (const tab of tabs) {
    if (tab.node) tab.node.hidden = tab !== chosen;
    if (tab === chosen) tab.link.setAttribute("aria-current", "page");
    else tab.link.removeAttribute("aria-current");
  }
  nav.scrollLeft = chosen.link.offsetLeft - (nav.clientWidth - chosen.link.offsetWidth) / 2;
  tip.hide();
}

document.body.prepend(
  html("header", {}, html("span", { class: "brand" }, "gputrace"), html("h1", {}, report.subject), report.lead.map((line) => html("p", {}, line))),
  nav,
  html("p", { class: "banner", hidden: report.shortfall ? null : "" }, `${report.shortfall}. `, html("a", { href: "#run" }, "See why.")),
  main,
);
whenSized(nav, markOverflow);
addEventListener("hashchange", () => {
  // Each tab has a history entry of its own, which needs the choices too.
  choices.save();
  showTab();
  scrollTo(0, 0);
});
showTab();
