const CURVE = { width: 330, height: 200, left: 52, right: 318, top: 10, bottom: 164 };
const CURVE_COLOURS = { training: "#0072b2", validation: "#d55e00" };

// A few round numbers between two values.
function ticks(low, high, least = 0) {
  if (low === high) return [low];
  const power = 10 ** Math.floor(Math.log10((high - low) / 4));
  const step = Math.max([1, 2, 5, 10].find((factor) => (high - low) / (factor * power) < 6) * power, least);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => +((first + index) * step).toPrecision(6));
}

function placer(values, start, end) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  return { low, high, at: (value) => start + (end - start) * (high > low ? (value - low) / (high - low) : 0.5) };
}

function curveChart(title, curves, epochs, kept) {
  const { width, height, left, right, top, bottom } = CURVE;
  const x = placer(epochs, left, right);
  const y = placer(Object.values(curves).flat().filter((value) => value !== null), bottom, top);
  const text = (x, y, anchor, words) => make("svg:text", { x, y, "text-anchor": anchor }, words);
  const shapes = [text((left + right) / 2, height - 2, "middle", "epoch")];
  for (const tick of ticks(y.low, y.high)) {
    shapes.push(make("svg:path", { d: `M${left} ${y.at(tick)} H${right}`, stroke: "#e8ebf0" }), text(left - 7, y.at(tick) + 4, "end", tick));
  }
  shapes.push(...ticks(x.low, x.high, 1).map((tick) => text(x.at(tick), bottom + 19, "middle", tick)));
  if (kept) shapes.push(make("svg:path", { d: `M${x.at(kept)} ${top} V${bottom}`, stroke: "#9aa4b2", "stroke-dasharray": 4 }));
  const caption = make("figcaption", {}, make("b", {}, title));
  for (const [split, values] of Object.entries(curves)) {
    const colour = CURVE_COLOURS[split];
    const points = values.flatMap((value, index) => (value === null ? [] : [[x.at(epochs[index]), y.at(value)]]));
    const [cx, cy] = points.at(-1);
    shapes.push(make("svg:polyline", { points: points.join(" "), stroke: colour }), make("svg:circle", { cx, cy, r: 2.5, fill: colour }));
    caption.append(make("span", { style: `color: ${colour}` }, ` — ${split}`));
  }
  return make("figure", { class: "curve" }, caption, make("svg:svg", { viewBox: `0 0 ${width} ${height}` }, ...shapes));
}

function confusionTable({ classes, counts, totals, of }) {
  const cell = (count, total) => {
    const share = count / (total || 1);
    return make("td", { style: `background: rgb(0 114 178 / ${share}); color: ${share > 0.7 ? "#fff" : "inherit"}` }, count || "");
  };
  const upright = classes.some((name) => name.length > 3) ? { class: "upright" } : {};
  const head = make("tr", {}, make("th", {}), ...classes.map((name) => make("th", {}, make("span", upright, name))));
  const rows = counts.map((row, index) => make("tr", {}, make("th", {}, classes[index]), ...row.map((count) => cell(count, totals[index]))));
  const part = of > classes.length ? ` These are the ${classes.length} of ${of} classes in the most mistakes.` : "";
  return [
    make("h3", {}, "Confusion matrix"),
    make("p", { class: "lead" }, `Of the test split. A row is a true class, and a column a predicted one.${part}`),
    make("div", { class: "wide" }, make("table", { class: "confusion" }, head, ...rows)),
  ];
}

function openJob(row) {
  if (!row || getSelection().toString()) return;
  const { settings, commands, epochs, kept, curves, confusion } = JSON.parse(row.dataset.details);
  const headings = all("thead th", row.closest("table"));
  const values = [...row.cells].slice(1).filter((cell) => cell.textContent);
  const pair = (cell) => make("div", {}, make("dt", {}, headings[cell.cellIndex].textContent), make("dd", {}, cell.textContent));
  const charts = Object.entries(curves).map(([title, lines]) => curveChart(title, lines, epochs, kept));
  const keptNote = make("p", { class: "lead" }, kept ? `The dashed line is epoch ${kept}, which gave the kept weights.` : "");
  openDialog(
    `Job ${row.cells[0].textContent}`,
    make("p", { class: "lead" }, settings),
    ...(charts.length ? [make("div", { class: "pictures" }, ...charts), keptNote] : []),
    make("dl", { class: "values" }, ...values.map(pair)),
    ...(commands.length ? [make("h3", {}, "Beside the sweep's folder, repeat this job or write its full report")] : []),
    ...commands.map((command) => make("pre", { class: "command" }, command)),
    ...(confusion ? confusionTable(confusion) : []),
  );
}
