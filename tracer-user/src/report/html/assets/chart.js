// Series over time. `report.times` has the edges of the intervals, and a line has a value or null for each.

function chartBlock({ title, unit, lines, notes, half }) {
  const { times } = report;
  const show = UNITS[unit];
  const hidden = new Set();
  const whole = [0, times.length - 1];
  let [first, last] = whole;
  // The cursor is on one interval. While a range is being chosen, the anchor is on its other end.
  let [cursor, anchor, x] = [0, null, null];
  const chosen = svg("rect", { y: PLOT.top, height: FLOOR - PLOT.top, fill: "var(--accent)", opacity: 0.15 });
  const span = () => [Math.min(anchor ?? cursor, cursor), Math.max(anchor ?? cursor, cursor) + 1];
  const reset = html("button", { class: "button", hidden: "", onclick: () => (zoom(whole), holder.focus()) }, "Reset zoom");

  function zoom(range) {
    [first, last] = range;
    reset.hidden = range === whole;
    leave();
    draw();
  }

  function leave() {
    anchor = null;
    chosen.setAttribute("width", 0);
    tip.hide();
  }

  /** Moves the cursor, and returns the tooltip's lines. */
  function point(at, hint) {
    cursor = Math.max(first, Math.min(at, last - 1));
    const [from, to] = span().map((edge) => x(times[edge]));
    fill(chosen, { x: from, width: Math.max(to - from, 1) }, []);
    const reading = (line) => {
      const [value, high] = [line.values[cursor], line.highs?.[cursor]];
      const text = `${line.label}: ${value === null ? "n/a" : show(value)}${high > value ? `, highest ${show(high)}` : ""}`;
      return [swatch(`c${lines.indexOf(line) % 8}`), text];
    };
    const readings = lines.filter((line) => !hidden.has(line)).map(reading);
    return [`${duration(times[cursor])} to ${duration(times[cursor + 1])}`, ...readings, note(hint)];
  }

  function under(event) {
    const offset = event.clientX - holder.getBoundingClientRect().left;
    let at = first;
    while (at < last - 1 && x(times[at + 1]) < offset) at++;
    return at;
  }

  function step(at, isChoosing) {
    anchor = isChoosing ? (anchor ?? cursor) : null;
    tip.atNode(chosen, point(at, "← → move. With Shift they choose a range, and Enter zooms to it. Esc resets."));
  }

  const zoomToChosen = () => (anchor !== null && anchor !== cursor ? zoom(span()) : (anchor = null));
  const listeners = {
    onmousedown: (event) => (anchor = cursor = under(event)),
    onmousemove: (event) => tip.atPointer(event, point(under(event), "Drag to zoom")),
    onmouseup: zoomToChosen,
    onmouseleave: leave,
    onfocus: () => holder.matches(":focus-visible") && step(cursor),
    onblur: leave,
    onkeydown: keys({
      ArrowLeft: (event) => step(cursor - 1, event.shiftKey),
      ArrowRight: (event) => step(cursor + 1, event.shiftKey),
      Home: (event) => step(first, event.shiftKey),
      End: (event) => step(last, event.shiftKey),
      Enter: () => (zoomToChosen(), step(cursor)),
      Escape: () => zoom(whole),
    }),
  };
  const holder = whenSized(html("div", { ...focusable(title), ...listeners }), draw);

  /** A level is known at each interval's end. Anything else holds for the whole interval. */
  function outline(values, level, y) {
    let path = "";
    for (let at = first; at < last; at++) {
      if (values[at] === null) continue;
      const joined = at > first && values[at - 1] !== null;
      const start = level ? (values[at - 1] ?? values[at]) : values[at];
      path += `${joined ? "L" : "M"}${x(times[at])},${y(start)}L${x(times[at + 1])},${y(values[at])}`;
    }
    return path;
  }

  function draw() {
    const width = holder.clientWidth;
    const visible = lines.filter((line) => !hidden.has(line));
    const values = visible.flatMap((line) => [...line.values.slice(Math.max(first - 1, 0), last), ...(line.highs ?? []).slice(first, last)]);
    const steps = ticks(-largest(values.map((value) => -value)), largest(values) || 1, 4, unit);
    x = scale(times[first], times[last], PLOT.left, width - PLOT.right);
    const y = scale(steps[0], steps.at(-1), FLOOR, PLOT.top);
    const paths = visible.map((line) => {
      const colour = `var(--c${lines.indexOf(line) % 8})`;
      const band = (line.highs ?? []).slice(first, last).map((high, at) => {
        const [from, to] = [x(times[first + at]), x(times[first + at + 1])];
        return `M${from},${y(0)}V${y(high ?? 0)}H${to}V${y(0)}Z`;
      });
      return [
        svg("path", { d: band.join(""), fill: colour, opacity: 0.12 }),
        svg("path", { d: outline(line.values, line.level, y), fill: "none", stroke: colour, "stroke-width": 1.8, "stroke-linejoin": "round" }),
      ];
    });
    const marks = report.marks.filter(([ns]) => ns >= times[first] && ns <= times[last]).map(([ns, name]) => [x(ns), name]);
    const names = marks.map(([at, name]) => [Math.min(at, width - textWidth(name) / 2), name]);
    const marked = [marks.map(([at]) => markRule(at)), sideBySide(names).map(markText)];
    const axes = [leftAxis(steps, y, unit, width), timeAxis(times[first], times[last], x, width)];
    holder.replaceChildren(svg("svg", { height: PLOT.height, role: "img", "aria-label": title }, axes, paths, marked, chosen));
  }

  const legend = lines.map((line, at) => {
    const onclick = (event) => {
      if (!hidden.delete(line)) hidden.add(line);
      event.currentTarget.setAttribute("aria-pressed", !hidden.has(line));
      draw();
    };
    return html("button", { "aria-pressed": true, onclick }, swatch(`c${at % 8}`), line.label);
  });
  const node = card(title, reset, holder, html("div", { class: "legend" }, legend), notes.map(note));
  node.classList.toggle("half", half);
  return node;
}
