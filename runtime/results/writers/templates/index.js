"use strict";
const body = document.querySelector("tbody");
const collator = new Intl.Collator(undefined, { numeric: true });

function sortBy(header) {
  const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of document.querySelectorAll("th")) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const compare = header.classList.contains("number") ? (a, b) => a - b : collator.compare;
  const keyed = Array.from(body.rows, (row) => {
    const cell = row.cells[header.cellIndex];
    return [cell.dataset.value ?? cell.textContent.trim(), row];
  });
  // Empty cells come last in either direction.
  keyed.sort(([a], [b]) => (a === "") - (b === "") || sign * compare(a, b));
  for (const [, row] of keyed) body.append(row);
}

for (const header of document.querySelectorAll("th")) header.addEventListener("click", () => sortBy(header));
