// Scales and axes for the charts. Labels are measured, and those that would overlap or repeat are left out.

const PLOT = { height: 220, left: 76, right: 24, top: 22, bottom: 24 };
const FLOOR = PLOT.height - PLOT.bottom;
const LABEL_HEIGHT = 15;
const LABEL_GAP = 8;

const scale = (low, high, from, to) => (value) => from + ((value - low) / (high - low || 1)) * (to - from);

function ticks(low, high, wanted, unit) {
  const rough = (high - low) / wanted || 1;
  const power = 10 ** Math.floor(Math.log10(rough));
  let steps = [1, 2, 5, 10].map((factor) => factor * power);
  if (unit.startsWith("bytes")) steps = [Math.max(1, 2 ** Math.ceil(Math.log2(rough)))];
  if (unit === "nanoseconds" && rough > 1e10) steps = [15, 30, 60, 120, 300, 600, 1800, 3600].map((seconds) => seconds * 1e9);
  const step = steps.find((size) => size >= rough) ?? Math.ceil(rough / 36e11) * 36e11;
  const first = Math.floor(low / step);
  return Array.from({ length: Math.min(Math.ceil(high / step) - first + 1, 50) }, (_, at) => (first + at) * step);
}

/** A round time in full. `duration` would show 65 s and 65.2 s alike. */
function exactTime(ns) {
  if (ns === 0) return "0";
  const exact = (value, whole = 1) => value.toLocaleString("en-US", { maximumFractionDigits: 9, minimumIntegerDigits: whole });
  if (ns < 60e9) {
    const [unit, size] = [["s", 1e9], ["ms", 1e6], ["µs", 1e3]].find(([, size]) => ns >= size) ?? ["ns", 1];
    return `${exact(ns / size)} ${unit}`;
  }
  const [hours, minutes, seconds] = [Math.floor(ns / 36e11), Math.floor(ns / 60e9) % 60, (ns % 60e9) / 1e9];
  return (hours ? `${hours}h ${exact(minutes, 2)}m` : `${minutes}m`) + (seconds ? ` ${exact(seconds, 2)}s` : "");
}

function tickText(unit) {
  if (unit === "nanoseconds") return exactTime;
  return (value) => (unit === "percent" ? `${count(value)}%` : UNITS[unit](value).replace(".0 ", " "));
}

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = `600 11px ${getComputedStyle(document.body).fontFamily}`;
const textWidth = (text) => ruler.measureText(text).width;

/** Keeps each label, a [position, text], that is clear of those kept before it. So the most important go first. */
function spaced(labels, size) {
  const kept = [];
  for (const [at, text] of labels) {
    const isClear = ([other, otherText]) => text !== otherText && Math.abs(at - other) >= (size(text) + size(otherText)) / 2;
    if (kept.every(isClear)) kept.push([at, text]);
  }
  return kept;
}

const sideBySide = (labels) => spaced(labels, (text) => textWidth(text) + LABEL_GAP);
const rule = (x1, y1, x2, y2, kind) => svg("line", { x1, y1, x2, y2, class: kind });
const markRule = (x) => rule(x, PLOT.top - 6, x, FLOOR, "mark");
const markText = ([x, text]) => svg("text", { x, y: PLOT.top - 10, class: "label", "text-anchor": "middle" }, text);

function leftAxis(values, y, unit, width) {
  const labels = values.map((value) => [y(value), tickText(unit)(value)]);
  return spaced(labels, () => LABEL_HEIGHT).flatMap(([at, text]) => [
    rule(PLOT.left, at, width - PLOT.right, at, "grid"),
    svg("text", { x: PLOT.left - 8, y: at + 4, "text-anchor": "end" }, text),
  ]);
}

/** Labels the times, in nanoseconds, below a chart. */
function bottomAxis(times, x, width) {
  const labels = times.map((ns) => [x(ns), exactTime(ns)]).filter(([at, text]) => at + textWidth(text) / 2 <= width);
  return sideBySide(labels).map(([at, text]) => svg("text", { x: at, y: FLOOR + 18, "text-anchor": "middle" }, text));
}

function timeAxis(from, to, x, width) {
  const round = ticks(from, to, Math.max(width / 110, 5), "nanoseconds").filter((ns) => ns >= from && ns <= to);
  // Where the labels do not all fit, every second or third is kept, so that they stay evenly spaced.
  const room = largest(round.map((ns) => textWidth(exactTime(ns)))) + LABEL_GAP;
  const stride = round.length > 1 ? Math.ceil(room / (x(round[1]) - x(round[0]))) : 1;
  return bottomAxis(round.filter((_, at) => at % stride === 0), x, width);
}

/** The attributes of a chart that takes the keyboard's focus. */
const focusable = (label) => ({ class: "plot", tabindex: 0, role: "application", "aria-label": label });
