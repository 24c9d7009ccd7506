"use strict";

const count = (n) => n.toLocaleString("en");
const searchWords = (input) => input.value.toLowerCase().split(/\s+/).filter(Boolean);

function sortable(table) {
  const body = table.tBodies[0];
  const rows = [...body.rows];
  const collator = new Intl.Collator("en", { numeric: true });
  const headings = [...table.tHead.rows[0].cells];
  headings.forEach((heading, column) => {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);
    button.addEventListener("click", () => {
      const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      const compare = (a, b) =>
        "order" in a.dataset ? a.dataset.order - b.dataset.order : collator.compare(a.textContent, b.textContent);
      const sorted = document.createDocumentFragment();
      for (const row of [...rows].sort((a, b) => sign * compare(a.cells[column], b.cells[column]))) sorted.append(row);
      body.append(sorted);
    });
  });
}

function filterable(controls) {
  const [input, select, output] = ["input", "select", "output"].map((tag) => controls.querySelector(tag));
  const rows = [...controls.closest("section").querySelector("tbody").rows];
  const texts = rows.map((row) => [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase());
  const filter = () => {
    const words = searchWords(input);
    rows.forEach((row, i) => {
      const chosen = !select?.value || row.cells[select.dataset.column].textContent === select.value;
      row.hidden = !(chosen && words.every((word) => texts[i].includes(word)));
    });
    output.value = `${count(rows.filter((row) => !row.hidden).length)} of ${count(rows.length)}`;
  };
  controls.addEventListener("input", filter);
  filter();
}

document.querySelectorAll(".scroll table:not([data-fixed])").forEach(sortable);
document.querySelectorAll(".filter").forEach(filterable);
