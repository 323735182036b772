// Flame graphs, root at the top. A node is [label, depth, offset, value, count], and comes before its children.

const FLAME_ROW = 22;
const FRAME_KINDS = { python: "Python", native: "native code", plumbing: "CUDA, system libraries and pools", call: "traced call" };

function flameBlock({ graphs, labels }, key) {
  const { title, typed = "" } = choices.get(key);
  // `root` is the node that is zoomed to, and `cursor` is the one that Tab stops at.
  const state = { graph: graphs.find((graph) => graph.title === title) ?? graphs[0], root: 0, cursor: 0, typed, width: 1000 };
  // The element of each node that is drawn, by the node's index.
  const drawn = new Map();
  const depthOf = (at) => state.graph.nodes[at][1];

  /** Moves to the nearest frame before or after the cursor that is `down` levels deeper. */
  function move(direction, down) {
    const candidates = [...drawn.keys()].map((at) => ({ at, distance: (at - state.cursor) * direction - 1 }));
    // A frame's first child is the next that is drawn, if it has any.
    const next = nearest(candidates, ({ at, distance }) => (down > 0 || depthOf(at) === depthOf(state.cursor) + down ? distance : -1));
    if (!next || depthOf(next.at) !== depthOf(state.cursor) + down) return;
    drawn.get(state.cursor).tabIndex = -1;
    state.cursor = next.at;
    fill(drawn.get(next.at), { tabindex: 0 }, []).focus();
  }

  const zoom = () => update({ root: state.cursor });
  const onkeydown = keys({
    ArrowLeft: () => move(-1, 0),
    ArrowRight: () => move(1, 0),
    ArrowUp: () => move(-1, -1),
    ArrowDown: () => move(1, 1),
    Enter: zoom,
    " ": zoom,
    Escape: () => update({ root: 0 }),
  });
  const holder = whenSized(html("div", { class: "flame", role: "application", "aria-label": "Flame graph", onkeydown }), (width) => update({ width }));
  const [notes, found] = [html("div"), html("span", { class: "found" })];
  const reset = html("button", { class: "button", onclick: () => update({ root: 0 }) }, "Reset zoom");
  const buttons = graphs.map((graph) => html("button", { class: "button", onclick: () => choose({ graph, root: 0, cursor: 0 }) }, graph.title));
  const matches = ([label]) => state.search !== "" && labels[label][0].toLowerCase().includes(state.search);

  function choose(change) {
    update(change);
    choices.set(key, { title: state.graph.title, typed: state.typed });
  }

  function frameNode(at, left, width) {
    const { nodes, unit, noun } = state.graph;
    const [label, depth, , value, number] = nodes[at];
    const [text, kind] = labels[label];
    const amount = UNITS[unit](value);
    const colour = matches(nodes[at]) ? "match" : kind;
    const lines = () => [text, `${amount}${number ? ` in ${counted(number, noun)}` : ""}, ${percent((100 * value) / nodes[0][3])} of all`];
    const attributes = {
      class: at < state.root ? "above" : width * state.width < 28 ? "narrow" : null,
      style: `left: ${100 * left}%; width: ${100 * width}%; top: ${depth * FLAME_ROW}px; background: var(--${colour})`,
      role: "button",
      tabindex: -1,
      onclick: () => update({ root: at, cursor: at }),
      ...tooltip(lines),
    };
    drawn.set(at, html("div", attributes, kind === "group" || kind === "call" ? `${text}: ${amount}` : text));
    return drawn.get(at);
  }

  /** A match inside a match is counted once. */
  function matched({ nodes }) {
    let [sum, inside] = [0, Infinity];
    for (const node of nodes) {
      if (node[1] > inside) continue;
      inside = matches(node) ? node[1] : Infinity;
      if (matches(node)) sum += node[3];
    }
    return sum;
  }

  function update(change) {
    const { graph, root } = Object.assign(state, change);
    state.search = needle(state.typed);
    const hadFocus = holder.contains(document.activeElement);
    drawn.clear();
    const [, top, start, size] = graph.nodes[root];
    const [frames, least] = [document.createDocumentFragment(), size / state.width];
    for (let at = root, depth = top; at >= 0; at--) {
      if (graph.nodes[at][1] !== depth) continue;
      frames.prepend(frameNode(at, 0, 1));
      depth--;
    }
    let deepest = top;
    for (let at = root + 1; at < graph.nodes.length && graph.nodes[at][1] > top; at++) {
      const [, depth, offset, value] = graph.nodes[at];
      if (value < least) continue;
      frames.append(frameNode(at, (offset - start) / size, value / size));
      deepest = Math.max(deepest, depth);
    }
    tip.hide();
    holder.style.height = `${(deepest + 1) * FLAME_ROW}px`;
    holder.replaceChildren(frames);
    if (!drawn.has(state.cursor)) state.cursor = root;
    drawn.get(state.cursor).tabIndex = 0;
    if (hadFocus) drawn.get(state.cursor).focus();
    buttons.forEach((button, at) => button.setAttribute("aria-pressed", graphs[at] === graph));
    reset.disabled = root === 0;
    const sum = matched(graph);
    found.textContent = state.search && `${UNITS[graph.unit](sum)} match, ${percent((100 * sum) / graph.nodes[0][3])}`;
    notes.replaceChildren(...graph.notes.map(note));
  }

  const oninput = (event) => choose({ typed: event.target.value });
  const search = html("input", { type: "search", value: typed, placeholder: "Search frames", "aria-label": "Search frames", oninput });
  const legend = Object.entries(FRAME_KINDS).filter(([kind]) => labels.some((label) => label[1] === kind));
  const hint = "Click a frame to zoom. By keyboard: the arrows move, Enter zooms and Esc resets.";
  const colours = html("div", { class: "legend" }, legend.map(([kind, text]) => html("span", {}, swatch(kind), text)), hint);
  return card("Flame graph", [found, search, reset], html("div", { class: "head" }, buttons), holder, colours, notes);
}
