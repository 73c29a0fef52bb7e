"use strict";

const all = (selector, root = document) => [...root.querySelectorAll(selector)];

// Children that are strings become text, never markup.
function make(tag, attributes, ...children) {
  const element = tag.startsWith("svg:")
    ? document.createElementNS("http://www.w3.org/2000/svg", tag.slice(4))
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function listSections() {
  for (const heading of all("section > h2")) {
    // Buttons, because a link inside a notebook's frame would load the notebook's own address.
    const button = make("button", {}, heading.textContent);
    button.addEventListener("click", () => heading.parentElement.scrollIntoView());
    document.querySelector("nav").append(button);
  }
}

function explainCells(step) {
  const cells = new Map(all("[data-cell]", step).map((cell) => [cell.dataset.cell, cell]));
  const [terms, result] = step.querySelector(".working").children;
  const explain = (output) => {
    for (const cell of all(".lit", step)) cell.classList.remove("lit");
    for (const id of `${output.dataset.cell} ${output.dataset.sources}`.trim().split(" ")) cells.get(id).classList.add("lit");
    const { working } = output.dataset;
    const end = working.lastIndexOf(" = ");
    [terms.textContent, result.textContent] = [working.slice(0, end), working.slice(end)];
  };
  const outputs = all("[data-working]", step);
  for (const output of outputs) {
    for (const event of ["pointerenter", "focus"]) output.addEventListener(event, () => explain(output));
  }
  explain(step.querySelector("[data-featured]") ?? outputs[0]);
}

{% include "dialog.js" %}

{% include "job_details.js" %}

{% include "tables.js" %}

{% include "filters.js" %}

listSections();
all(".step").forEach(explainCells);
all(".enlarge").forEach((button) => button.addEventListener("click", () => openFigure(button)));
all("#jobs tbody").forEach((body) => body.addEventListener("click", ({ target }) => openJob(target.closest("tr"))));
all("table.sortable").forEach(makeSortable);
all("table.sortable").forEach(printInParts);
all(".filters").forEach(makeFilterable);
