// Tables that sort, filter, and open a row to show its stack. A cell is [text, number], or null if it is unknown.

function tableBlock({ title, columns, rows, notes, shown }) {
  const body = html("tbody");
  const state = { column: null, descending: false, filter: "", limit: shown };
  const most = columns.map((column, at) => (column.bar ? largest(rows.map((row) => row.cells[at]?.[1] ?? 0)) : 0));
  const more = html("button", { class: "button more", onclick: () => update({ limit: Infinity }) });

  function compare(a, b) {
    const [left, right] = [a, b].map((row) => row.cells[state.column]?.[columns[state.column].kind === "number" ? 1 : 0] ?? null);
    // What is unknown comes last, either way round.
    if (left === null || right === null) return (left === null) - (right === null);
    return (typeof left === "string" ? left.localeCompare(right) : left - right) * (state.descending ? -1 : 1);
  }

  function searched(row) {
    const stacks = [row.stack, ...row.stacks.map(([, stack]) => stack)];
    const frames = stacks.flatMap((stack) => report.stacks[stack]?.frames ?? []).flatMap((frame) => report.frames[frame].slice(0, 2));
    return (row.searched ??= [...row.cells.map((cell) => cell?.[0]), ...frames].join("\n").toLowerCase());
  }

  function cellNode(cell, at) {
    const { kind, bar } = columns[at];
    if (cell === null) return html("td", { class: `${kind} unknown` }, "n/a");
    const share = bar ? `--share: ${(100 * cell[1]) / (most[at] || 1)}%` : null;
    return html("td", { class: bar ? `${kind} bar` : kind, style: share, title: kind === "number" ? null : cell[0] }, cell[0]);
  }

  function rowNode(row) {
    const node = html("tr", { class: "row" }, row.cells.map(cellNode));
    if (row.stack === null && row.stacks.length + row.details.length === 0) return node;
    let detail = null;
    const toggle = () => {
      const folded = ([caption, stack], at) => html("details", { open: at === 0 ? "" : null }, html("summary", {}, caption), stackList(stack));
      const content = [row.details.map((text) => html("p", {}, text)), row.stack !== null && stackList(row.stack), row.stacks.map(folded)];
      detail ??= html("tr", { class: "detail" }, html("td", { colspan: columns.length }, content));
      if (detail.isConnected) detail.remove();
      else node.after(detail);
      node.setAttribute("aria-expanded", detail.isConnected);
    };
    const onkeydown = (event) => event.key === "Enter" && toggle();
    return fill(node, { "aria-expanded": false, tabindex: 0, onclick: toggle, onkeydown }, []);
  }

  const headings = columns.map(({ heading, kind, help }, at) => {
    const onclick = () => update({ column: at, descending: state.column === at ? !state.descending : kind === "number" });
    const explained = help && { onmousemove: (event) => tip.show(event, [heading, help]), onmouseleave: () => tip.hide() };
    return html("th", { class: help ? `${kind} explained` : kind }, html("button", { onclick, ...explained }, heading));
  });

  function update(change) {
    Object.assign(state, change);
    const matching = rows.filter((row) => !state.filter || searched(row).includes(state.filter));
    if (state.column !== null) matching.sort(compare);
    body.replaceChildren(...matching.slice(0, state.limit).map(rowNode));
    if (matching.length === 0) body.append(html("tr", {}, html("td", { colspan: columns.length, class: "unknown" }, "No row matches.")));
    headings.forEach((heading) => heading.removeAttribute("aria-sort"));
    headings[state.column]?.setAttribute("aria-sort", state.descending ? "descending" : "ascending");
    more.hidden = matching.length <= state.limit;
    more.textContent = `Show all ${count(matching.length)} rows`;
  }

  update({});
  const oninput = (event) => update({ filter: event.target.value.toLowerCase() });
  const filter = rows.length > 5 && html("input", { type: "search", placeholder: "Filter", "aria-label": `Filter ${title}`, oninput });
  const table = html("div", { class: "scroll" }, html("table", {}, html("thead", {}, html("tr", {}, headings)), body));
  return card(title, filter, rows.length > 0 && [table, more], notes.map(note));
}
