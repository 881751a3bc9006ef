// A heading sorts its table: figures with the largest first, names from A, and the other way on a second click.
for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => {
    const body = heading.closest("table").tBodies[0], column = heading.cellIndex;
    const was = heading.getAttribute("aria-sort"), ascending = was ? was === "descending" : column === 0;
    const compare = (a, b) => column ? a.dataset.value - b.dataset.value : a.textContent.localeCompare(b.textContent);
    const rows = [...body.rows].sort((a, b) => (ascending ? 1 : -1) * compare(a.cells[column], b.cells[column]));
    for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
    for (const row of rows) body.append(row);
  });
}
