// Tables that sort, filter, and open a row to show its stack. A cell is [text, number], or null if it is unknown.

const narrowScreen = matchMedia("(max-width: 700px)");
const isWords = ({ kind }) => kind === "text" || kind === "code";

/** Nests rows, which are in outline order, by their depth. The rows of a flat table are all roots. */
function forest(rows) {
  const path = [{ children: [] }];
  for (const row of rows) {
    path.length = row.depth + 1;
    path.push({ row, children: [] });
    path.at(-2).children.push(path.at(-1));
  }
  return path[0].children;
}

/** The columns that a narrow screen has room for: those that name a row, and its main figure. */
function mainColumns(columns) {
  // Names from the program identify a row. Without one, all that comes before the figures does.
  const isName = ({ kind }) => (columns[0].kind === "code" ? kind === "code" : kind !== "number");
  const names = columns.slice(0, 3).filter((_, at) => columns.slice(0, at + 1).every(isName));
  return { names, figure: columns.find(({ bar }) => bar) ?? columns.find(({ kind }) => kind === "number") };
}

function tableBlock({ title, caption, columns, rows, notes, shown }, key) {
  if (rows.length === 0) return card(title, null, notes.map(note));
  const [head, body, roots] = [html("tr"), html("tbody"), forest(rows)];
  const cellOf = (row, column) => row.cells[columns.indexOf(column)];
  const saved = choices.get(key);
  const state = {
    sorted: columns.find(({ heading }) => heading === saved.heading),
    descending: saved.descending,
    typed: (rows.length > 5 && saved.typed) || "",
    limit: shown,
    visible: columns,
  };
  const most = new Map(columns.filter(({ bar }) => bar).map((column) => [column, largest(rows.map((row) => cellOf(row, column)?.[1] ?? 0))]));
  const more = html("button", { class: "button more", onclick: showAll });
  const unsort = html("button", { class: "button", onclick: () => (headings.get(state.sorted).firstChild.focus(), update({ sorted: null })) }, "Undo sort");

  function showAll() {
    update({ limit: Infinity });
    // The button is gone, so the focus moves to the first new row.
    fill(body.rows[shown], { tabindex: body.rows[shown].tabIndex }, []).focus({ preventScroll: true });
  }

  function compare(a, b) {
    const [left, right] = [a, b].map(({ row }) => cellOf(row, state.sorted)?.[isWords(state.sorted) ? 0 : 1] ?? null);
    // What is unknown comes last, either way round.
    if (left === null || right === null) return (left === null) - (right === null);
    return (typeof left === "string" ? left.localeCompare(right) : left - right) * (state.descending ? -1 : 1);
  }

  function searched(row) {
    const stacks = [row.stack, ...row.stacks.map(([, stack]) => stack)];
    const frames = () => stacks.flatMap((stack) => report.stacks[stack]?.frames ?? []).flatMap((frame) => report.frames[frame].slice(0, 2));
    return (row.searched ??= [...row.cells.map((cell) => cell?.[0]), ...frames()].join("\n").toLowerCase());
  }

  /** The rows that match, each below its ancestors. Only siblings are sorted against each other. */
  function listed(siblings, wanted) {
    return (state.sorted ? [...siblings].sort(compare) : siblings).flatMap(({ row, children }) => {
      const below = listed(children, wanted);
      return !wanted || below.length > 0 || searched(row).includes(wanted) ? [row, ...below] : [];
    });
  }

  /** The function whose histogram a click on the row shows. A row with a stack opens instead. */
  function timedFunction(row) {
    const name = columns[0].heading === "function" && row.stack === null && row.cells[0][0];
    return timedFunctions.has(name) ? name : null;
  }

  function cellNode(row, column) {
    const [{ kind, bar }, cell] = [column, cellOf(row, column)];
    if (cell === null) return html("td", { class: `${kind} unknown` }, "n/a");
    const share = bar ? `--share: ${(100 * cell[1]) / (most.get(column) || 1)}%` : null;
    const onclick = (event) => (event.stopPropagation(), showHistogram(cell[0]));
    const link = column === columns[0] && timedFunction(row) && html("button", { class: "link", title: "Show its histogram", onclick }, cell[0]);
    const attributes = { class: bar ? `${kind} bar` : kind, style: share, title: kind === "number" || kind === "id" ? null : cell[0] };
    return html("td", attributes, html("span", {}, link || cell[0]));
  }

  function detailNode(row, hidden) {
    const figure = (column) => [html("dt", {}, column.heading), html("dd", {}, cellOf(row, column)?.[0] ?? "n/a")];
    const folded = ([caption, stack], at) => html("details", { open: at === 0 ? "" : null }, html("summary", {}, caption), stackList(stack));
    const content = html(
      "div",
      {},
      hidden.length > 0 && html("dl", {}, hidden.map(figure)),
      row.details.map((text) => html("p", {}, text)),
      row.stack !== null && stackList(row.stack),
      row.stacks.map(folded),
    );
    return html("tr", { class: "detail" }, html("td", { colspan: state.visible.length }, content));
  }

  function rowNode(row) {
    const node = html("tr", { class: "row" }, state.visible.map((column) => cellNode(row, column)));
    const hidden = columns.filter((column) => !state.visible.includes(column) && cellOf(row, column)?.[0] !== "");
    if (row.stack === null && row.stacks.length + row.details.length + hidden.length === 0) {
      return timedFunction(row) ? fill(node, { onclick: () => showHistogram(timedFunction(row)) }, []) : node;
    }
    let detail = null;
    const toggle = () => {
      detail ??= detailNode(row, hidden);
      if (detail.isConnected) detail.remove();
      else node.after(detail);
      node.setAttribute("aria-expanded", detail.isConnected);
    };
    const onkeydown = (event) => event.target === node && keys({ Enter: toggle, " ": toggle })(event);
    return fill(node, { "aria-expanded": false, tabindex: 0, onclick: toggle, onkeydown }, []);
  }

  /** The first click sorts, the second reverses, and the third restores the report's own order. */
  function sortBy(column) {
    const descending = !isWords(column);
    if (state.sorted !== column) update({ sorted: column, descending });
    else update(state.descending === descending ? { descending: !descending } : { sorted: null });
  }

  function headingNode(column) {
    const { heading, kind, help } = column;
    const button = html("button", { onclick: () => sortBy(column), "aria-description": help, ...(help && tooltip(() => [heading, help])) }, heading);
    return html("th", { class: help ? `${kind} explained` : kind }, button);
  }
  const headings = new Map(columns.map((column) => [column, headingNode(column)]));

  function draw() {
    const { sorted, descending, typed, limit } = state;
    const { names, figure } = mainColumns(columns);
    state.visible = columns.filter((column) => !narrowScreen.matches || [...names, figure, sorted].includes(column));
    for (const [column, heading] of headings) {
      heading.hidden = !state.visible.includes(column);
      if (column === sorted) heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
      else heading.removeAttribute("aria-sort");
    }
    const matching = listed(roots, needle(typed));
    body.replaceChildren(...matching.slice(0, limit).map(rowNode));
    if (matching.length === 0) body.append(html("tr", {}, html("td", { colspan: state.visible.length, class: "unknown" }, "No row matches.")));
    unsort.hidden = !sorted;
    more.hidden = matching.length <= limit;
    more.textContent = `Show all ${count(matching.length)} rows`;
  }

  function update(change) {
    const { sorted, descending, typed } = Object.assign(state, change);
    choices.set(key, { heading: sorted?.heading, descending, typed });
    draw();
  }

  head.append(...headings.values());
  draw();
  narrowScreen.addEventListener("change", draw);
  const oninput = (event) => update({ typed: event.target.value });
  const filter = rows.length > 5 && html("input", { type: "search", value: state.typed, placeholder: "Filter", "aria-label": `Filter ${title}`, oninput });
  // A narrow screen puts the second of two names, such as a function's caller, below the first.
  const twoNames = columns[0].kind === "code" && columns[1]?.kind === "code";
  const table = html("div", { class: "scroll" }, html("table", { class: twoNames ? "two-names" : null }, html("thead", {}, head), body));
  return card(title, [unsort, filter], caption && note(caption), table, more, notes.map(note));
}
