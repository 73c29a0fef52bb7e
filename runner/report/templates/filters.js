const COMPARISONS = {
  "<=": (a, b) => a <= b,
  ">=": (a, b) => a >= b,
  "!=": (a, b) => a !== b,
  "<": (a, b) => a < b,
  ">": (a, b) => a > b,
  "=": (a, b) => a === b,
};

const plain = (text) => text.toLowerCase().replace(/[\s_]+/g, " ").trim();
const holds = (row, word) => [...row.cells].some((cell) => cell.textContent.toLowerCase().includes(word));

// A column answers to its heading, with or without the unit, and to its key or that key's last parts.
function columnsNamed(name, headings) {
  const titles = ({ textContent, dataset }) => [textContent, textContent.replace(/\(.*\)/, ""), dataset.key].map(plain);
  const exact = headings.filter((heading) => titles(heading).includes(plain(name)));
  return exact.length ? exact : headings.filter(({ dataset }) => plain(dataset.key).endsWith(`.${plain(name)}`));
}

function comparison(heading, symbol, wanted, rows) {
  const cellOf = (row) => row.cells[heading.cellIndex];
  const number = Number(wanted.replace(/,|%$/g, "")) / (wanted.endsWith("%") ? 100 : 1);
  const isNumeric = rows.every((row) => "value" in cellOf(row).dataset || !cellOf(row).textContent);
  if (isNumeric && Number.isNaN(number)) throw new SyntaxError(`${heading.textContent} holds numbers, and "${wanted}" is not one`);
  return (row) => {
    const [value, text] = [valueOf(cellOf(row)), cellOf(row).textContent.toLowerCase()];
    // A value also equals its rounded form, as the table shows it.
    if (typeof value === "number") return COMPARISONS[symbol](text === wanted && !/[<>]/.test(symbol) ? number : value, number);
    return text !== "" && COMPARISONS[symbol](text, wanted);
  };
}

// A word matches any cell that holds it. NAME<VALUE and the like compare one column, whose name may have several words.
function testsFor(text, headings, rows) {
  const terms = text.toLowerCase().replace(/\s*([<>!=]+)\s*/g, "$1").split(/,?\s+/).filter(Boolean);
  const tests = [];
  while (terms.length) {
    const term = terms.pop();
    const [, ending, symbol, wanted] = term.match(/^(.+?)(<=|>=|!=|<|>|==?)(.*)$/) ?? [];
    const names = symbol ? [...terms, ending].map((_, start, words) => words.slice(start).join(" ")) : [];
    const start = names.findIndex((name) => columnsNamed(name, headings).length);
    if (start >= 0) {
      const [heading, ...others] = columnsNamed(names[start], headings);
      if (others.length) throw new SyntaxError(`"${names[start]}" could be ${[heading, ...others].map((one) => one.textContent).join(" or ")}`);
      terms.length = start;
      if (wanted) tests.push(comparison(heading, symbol.replace("==", "="), wanted, rows));
    } else if (symbol && !rows.some((row) => holds(row, term))) {
      throw new SyntaxError(`no column is called "${ending}"; type a heading as it reads`);
    } else {
      tests.push((row) => holds(row, term));
    }
  }
  return tests;
}

function makeFilterable(filters) {
  const table = filters.parentElement.querySelector("table");
  const [headings, rows] = [all("thead th", table), [...table.tBodies[0].rows]];
  const [input, output] = [filters.querySelector("input"), filters.querySelector("output")];
  const update = () => {
    let [tests, problem] = [[], ""];
    try {
      tests = testsFor(input.value, headings, rows);
    } catch (error) {
      problem = `Not filtered: ${error.message}. `;
    }
    for (const { value, dataset } of all("select", filters)) {
      const column = headings.findIndex((heading) => heading.dataset.key === dataset.key);
      if (value) tests.push((row) => row.cells[column].textContent === value);
    }
    for (const row of rows) row.hidden = !tests.every((test) => test(row));
    input.ariaInvalid = Boolean(problem);
    output.textContent = `${problem}${rows.filter((row) => !row.hidden).length} of ${rows.length} jobs`;
  };
  filters.addEventListener("input", update);
  // After Back, the browser fills the controls in again, and sends no event for that.
  addEventListener("pageshow", () => setTimeout(update));
  update();
}
