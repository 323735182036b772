// A function's latencies: a histogram, and a heat map over time. Bin b starts at 2^(b / per_octave) nanoseconds.

/** Which marks keep their label where several fall together. */
const MARK_PRIORITY = ["p99", "p50", "max", "p90"];
const latencyTab = report.tabs.find((tab) => tab.blocks.some((block) => block.kind === "latency"));
const timedFunctions = new Set(latencyTab?.blocks.flatMap((block) => block.functions ?? []).map(({ name }) => name));

/** Brings a function's histogram into view, from any tab. */
function showHistogram(name) {
  openTab(latencyTab.id);
  const select = document.getElementById("latency-function");
  select.value = name;
  select.dispatchEvent(new Event("change"));
  select.closest(".card").scrollIntoView({ block: "nearest" });
  select.focus();
}

/** A chart whose cells the arrow keys step through. `draw(width)` returns it and its cells, each {node, column, row, lines}. */
function steppedChart(label, draw) {
  let [cells, current] = [[], null];
  function visit(cell) {
    if (!cell) return;
    current?.node.classList.remove("current");
    (current = cell).node.classList.add("current");
    tip.atNode(cell.node, [...cell.lines, note("The arrow keys move.")]);
  }
  function across(direction) {
    const next = nearest(cells, ({ column }) => (column - current.column) * direction - 1);
    visit(nearest(cells, ({ column, row }) => (column === next?.column ? Math.abs(row - current.row) : -1)));
  }
  const along = (direction) => visit(nearest(cells, ({ column, row }) => (column === current.column ? (row - current.row) * direction - 1 : -1)));
  const holder = html("div", {
    ...focusable(label),
    onfocus: () => holder.matches(":focus-visible") && visit(current),
    onblur: () => tip.hide(),
    onkeydown: keys({
      ArrowLeft: () => across(-1),
      ArrowRight: () => across(1),
      ArrowUp: () => along(1),
      ArrowDown: () => along(-1),
      Home: () => visit(cells[0]),
      End: () => visit(cells.at(-1)),
    }),
  });
  return whenSized(holder, (width) => {
    const drawn = draw(width);
    [cells, current] = [drawn.cells, drawn.cells[0]];
    const nodes = cells.map(({ node, lines }) => {
      // Chromium lets Tab stop at any SVG element that listens for the focus, so these listen only for the pointer.
      const { onmousemove, onmouseleave } = tooltip(() => lines);
      return fill(node, { onmousemove, onmouseleave }, []);
    });
    holder.replaceChildren(svg("svg", { height: PLOT.height, role: "img", "aria-label": label, ...drawn.attributes }, drawn.axes, nodes, drawn.marks));
  });
}

function latencyBlock({ functions, per_octave: perOctave, edges, notes }, key) {
  const edge = (bin) => 2 ** (bin / perOctave);
  const binOf = (ns) => Math.log2(Math.max(ns, 1)) * perOctave;
  const range = (bin) => `${duration(edge(bin))} to ${duration(edge(bin + 1))}`;

  /** Round times on a log scale that spans at least one of them. Powers of ten come first, to be labelled first. */
  function extent({ bins }) {
    const [low, high] = [bins[0][0] - perOctave, bins.at(-1)[0] + perOctave + 1];
    const factors = high - low > 12 * perOctave ? [1] : [1, 2, 5];
    const round = factors.flatMap((factor) => Array.from({ length: 19 }, (_, power) => factor * 10 ** power));
    return { low, high, labels: round.filter((ns) => binOf(ns) >= low && binOf(ns) <= high) };
  }

  function histogram(chosen, width) {
    const { low, high, labels } = extent(chosen);
    const total = chosen.bins.reduce((sum, [, calls]) => sum + calls, 0);
    const steps = ticks(0, Math.max(largest(chosen.bins.map(([, calls]) => calls)), 4), 4, "count");
    const [x, y] = [scale(low, high, PLOT.left, width - PLOT.right), scale(0, steps.at(-1), FLOOR, PLOT.top)];
    const cells = chosen.bins.map(([bin, calls]) => {
      // A single slow call stays visible.
      const height = Math.max(FLOOR - y(calls), 2);
      const box = { x: x(bin), width: Math.max(x(bin + 1) - x(bin) - 1, 1) };
      const lines = [range(bin), `${counted(calls, "call")}, ${percent((100 * calls) / total)}`];
      const bar = svg("rect", { ...box, y: FLOOR - height, height, fill: "var(--c0)" });
      const node = svg("g", {}, bar, svg("rect", { ...box, y: PLOT.top, height: FLOOR - PLOT.top, fill: "transparent" }));
      return { node, column: bin, row: 0, lines };
    });
    const ranked = MARK_PRIORITY.flatMap((wanted) => chosen.marks.filter(([name]) => name === wanted));
    const marks = sideBySide(ranked.map(([name, ns]) => [x(binOf(ns)), name])).map((mark) => [markRule(mark[0]), markText(mark)]);
    const axes = [leftAxis(steps, y, "count", width), bottomAxis(labels, (ns) => x(binOf(ns)), width)];
    return { attributes: { class: "histogram" }, axes, cells, marks };
  }

  function heatMap(chosen, width) {
    const { low, high, labels } = extent(chosen);
    const [x, y] = [scale(edges[0], edges.at(-1), PLOT.left, width - PLOT.right), scale(low, high, FLOOR, PLOT.top)];
    // Columns differ in length, so the shade is of a rate.
    const rate = ([column, , calls]) => (calls * 1e9) / Math.max(edges[column + 1] - edges[column], 1);
    const most = Math.log1p(largest(chosen.heat.map(rate)));
    const cells = chosen.heat.map((cell) => {
      const [column, bin, calls] = cell;
      const box = { x: x(edges[column]), width: x(edges[column + 1]) - x(edges[column]), y: y(bin + 1), height: y(bin) - y(bin + 1) };
      const lines = [`${duration(edges[column])} to ${duration(edges[column + 1])}`, `${counted(calls, "call")} of ${range(bin)}`];
      const node = svg("rect", { ...box, fill: "var(--c1)", "fill-opacity": 0.15 + 0.85 * (Math.log1p(rate(cell)) / most) ** 2 });
      return { node, column, row: bin, lines };
    });
    const axes = [leftAxis(labels, (ns) => y(binOf(ns)), "nanoseconds", width), timeAxis(edges[0], edges.at(-1), x, width)];
    return { attributes: { "shape-rendering": "crispEdges" }, axes, cells };
  }

  const body = html("div");
  function choose(chosen) {
    const panel = (label, draw, caption) => html("div", {}, steppedChart(label, (width) => draw(chosen, width)), note(caption));
    const marks = chosen.marks.map(([name, ns]) => `${name} ${duration(ns)}`).join(" · ");
    const heat = chosen.heat.length > 0 && panel("Latency over time", heatMap, "Latency over the run. A stronger colour is more calls a second.");
    body.replaceChildren(html("div", { class: "pair" }, panel("Calls by latency", histogram, marks), heat));
  }
  const onchange = () => (choices.set(key, { name: select.value }), choose(functions[select.selectedIndex]));
  const options = functions.map(({ name }) => html("option", { value: name }, name));
  const select = html("select", { id: "latency-function", "aria-label": "Function", onchange }, options);
  select.selectedIndex = Math.max(functions.findIndex(({ name }) => name === choices.get(key).name), 0);
  choose(functions[select.selectedIndex]);
  return card("Latency", select, body, notes.map(note));
}
