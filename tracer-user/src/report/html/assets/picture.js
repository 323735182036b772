// What each process's memory on a GPU is made of. A part is [name, size as text, bytes, explanation].

const PART_COLOURS = ["c2", "c0", "c5", "c3", "c7"];

function picturesBlock({ bars, notes }) {
  const explained = ([name, size, , help]) => tooltip(() => [`${name} ${size}`, help]);
  const piece = (part, at) =>
    part[2] > 0 && html("div", { style: `flex-grow: ${part[2]}; background: var(--${PART_COLOURS[at]})`, ...explained(part) });
  const entry = (part, at) => html("span", { tabindex: 0, ...explained(part) }, swatch(PART_COLOURS[at]), `${part[0]} `, html("b", {}, part[1]));
  const bar = ({ title, parts }) =>
    html(
      "div",
      { class: "picture" },
      html("strong", {}, title),
      html("div", { class: "parts" }, parts.map(piece)),
      html("div", { class: "legend" }, parts.map(entry)),
    );
  return card("GPU memory", null, bars.map(bar), notes.map(note));
}
