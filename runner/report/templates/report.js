"use strict";

const all = (selector, root = document) => [...root.querySelectorAll(selector)];

function listSections() {
  for (const heading of all("section > h2")) {
    // Buttons, because a link inside a notebook's frame would load the notebook's own address.
    const button = Object.assign(document.createElement("button"), { textContent: heading.textContent });
    button.addEventListener("click", () => heading.parentElement.scrollIntoView());
    document.querySelector("nav").append(button);
  }
}

function explainCells(step) {
  const cells = new Map(all("[data-cell]", step).map((cell) => [cell.dataset.cell, cell]));
  const explain = (output) => {
    for (const cell of all(".lit", step)) cell.classList.remove("lit");
    for (const id of `${output.dataset.cell} ${output.dataset.sources}`.trim().split(" ")) cells.get(id).classList.add("lit");
    const working = step.querySelector(".working");
    working.textContent = output.dataset.working;
    working.scrollTop = working.scrollHeight; // A long sum ends in its result.
  };
  const outputs = all("[data-working]", step);
  for (const output of outputs) {
    for (const event of ["pointerenter", "focus"]) output.addEventListener(event, () => explain(output));
  }
  explain(step.querySelector("[data-featured]") ?? outputs[0]);
}

function valueOf(cell) {
  return "value" in cell.dataset ? Number(cell.dataset.value) : cell.textContent;
}

// Numbers come before text, and empty cells last in either direction.
function sortRows(table, column, direction) {
  const collator = new Intl.Collator("en", { numeric: true });
  const rank = (value) => (typeof value === "number" ? 0 : value ? 1 : 2);
  const compare = (a, b) => (typeof a === "number" ? a - b : collator.compare(a, b));
  const body = table.tBodies[0];
  const rows = [...body.rows].map((row) => ({ row, value: valueOf(row.cells[column]) }));
  rows.sort((a, b) => rank(a.value) - rank(b.value) || direction * compare(a.value, b.value));
  body.replaceChildren(...rows.map(({ row }) => row));
}

function makeSortable(table) {
  const headings = all("thead th", table);
  for (const heading of headings) {
    heading.addEventListener("click", () => {
      const ascending = heading.ariaSort !== "ascending";
      for (const other of headings) other.ariaSort = null;
      heading.ariaSort = ascending ? "ascending" : "descending";
      sortRows(table, heading.cellIndex, ascending ? 1 : -1);
    });
  }
}

const COMPARISONS = {
  "<=": (a, b) => a <= b,
  ">=": (a, b) => a >= b,
  "!=": (a, b) => a !== b,
  "<": (a, b) => a < b,
  ">": (a, b) => a > b,
  "=": (a, b) => a === b,
};

// A word matches any cell that holds it. KEY<VALUE and the like compare one column.
function testFor(term, keys) {
  const [, key, symbol, wanted] = term.match(/^(.+?)(<=|>=|!=|<|>|=)(.+)$/) ?? [];
  const column = keys.findIndex((name) => key && `.${name.toLowerCase()}`.endsWith(`.${key}`));
  if (column < 0) return (row) => [...row.cells].some((cell) => cell.textContent.toLowerCase().includes(term));
  return (row) => {
    const value = valueOf(row.cells[column]);
    if (typeof value === "number") return COMPARISONS[symbol](value, Number(wanted));
    return value !== "" && COMPARISONS[symbol](value.toLowerCase(), wanted);
  };
}

function makeFilterable(filters) {
  const table = filters.parentElement.querySelector("table");
  const keys = all("thead th", table).map((heading) => heading.dataset.key);
  const rows = [...table.tBodies[0].rows];
  const update = () => {
    const text = filters.querySelector("input").value.toLowerCase().replace(/\s*([<>!=]+)\s*/g, "$1");
    const tests = text.split(/\s+/).filter(Boolean).map((term) => testFor(term, keys));
    for (const { value, dataset } of all("select", filters)) {
      if (value) tests.push((row) => row.cells[keys.indexOf(dataset.key)].textContent === value);
    }
    for (const row of rows) row.hidden = !tests.every((test) => test(row));
    filters.querySelector("output").textContent = `${rows.filter((row) => !row.hidden).length} of ${rows.length} jobs`;
  };
  filters.addEventListener("input", update);
  update();
}

listSections();
all(".step").forEach(explainCells);
all("table.sortable").forEach(makeSortable);
all(".filters").forEach(makeFilterable);
