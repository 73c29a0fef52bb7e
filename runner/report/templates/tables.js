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

const PRINTED_COLUMNS = 7;

// Paper does not scroll, so a wide table is printed in parts. Each has the first column, and the rows now shown.
function partsOf(table) {
  const rows = [...table.rows].filter((row) => !row.hidden);
  const count = rows[0].cells.length - 1;
  const size = Math.ceil(count / Math.ceil(count / PRINTED_COLUMNS));
  return Array.from({ length: Math.ceil(count / size) }, (_, part) => {
    const chosen = rows.map(({ cells: [name, ...others] }) => [name, ...others.slice(part * size, (part + 1) * size)]);
    // As text, because Chromium leaves buttons out of the headings that it repeats on each page.
    const [head, ...body] = chosen
      .filter((cells) => !part || cells.slice(1).some((cell) => cell.textContent))
      .map((cells) => make("tr", {}, ...cells.map((cell) => make(cell.tagName, { class: cell.className }, cell.textContent))));
    return make("table", { class: "data printed" }, make("thead", {}, head), make("tbody", {}, ...body));
  });
}

function printInParts(table) {
  addEventListener("beforeprint", () => table.after(...partsOf(table)));
  addEventListener("afterprint", () => all(".printed").forEach((part) => part.remove()));
}
