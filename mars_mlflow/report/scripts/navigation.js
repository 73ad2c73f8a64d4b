// Links within the page, sorting, the theme and printing.

function navigateTo({ section, member }) {
  if (member) showProfile(+member);
  const details = document.getElementById(section)?.querySelector(":scope > details");
  if (!details) return;
  details.open = true;
  $("summary", details).focus({ preventScroll: true });
  details.parentNode.scrollIntoView();
}

// Not left to the browser: in a frame made from text, a link to "#section" would leave the page.
let firstLink;
document.addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#"]');
  if (!link) return;
  event.preventDefault();
  const state = { section: link.getAttribute("href").slice(1), member: link.dataset.member };
  if (state.member && !indexByMember.has(+state.member)) return;
  if (!history.state) firstLink = link;
  history.pushState(state, "", parent === window ? `#${state.section}` : undefined);
  navigateTo(state);
});

function followHistory() {
  if (history.state || location.hash) navigateTo(history.state ?? { section: location.hash.slice(1) });
  else firstLink?.focus();
}
addEventListener("popstate", () => {
  if (hasDialogEntry) {
    hasDialogEntry = false;
    dialog.close();
    const top = scrollY; // The browser is about to scroll to the URL's fragment, and move the focus.
    setTimeout(() => {
      scrollTo({ top });
      dialogOpener.focus({ preventScroll: true });
    });
  } else setTimeout(followHistory); // After the browser has moved the focus.
});
followHistory();

function toggleSort(heading) {
  const previous = heading.ariaSort ?? (heading.matches(".text") ? "descending" : "ascending");
  for (const other of heading.parentNode.children) other.ariaSort = null;
  heading.ariaSort = previous === "ascending" ? "descending" : "ascending";
  sortRows(heading);
}

function sortRows(heading) {
  const body = heading.closest("table").tBodies[0];
  const isText = heading.matches(".text");
  const sign = heading.ariaSort === "ascending" ? 1 : -1;
  const getCell = (row) => row.cells[heading.cellIndex];
  // "<0.001" lies between 0 and 0.001.
  const getSortValue = (row) => parseNumber(getCell(row)) + ({ "<": -1e-9, ">": 1e-9 }[getCell(row).textContent[0]] ?? 0);
  const compareRows = isText
    ? (a, b) => sign * getCell(a).textContent.localeCompare(getCell(b).textContent, undefined, { numeric: true })
    : (a, b) => isNaN(getSortValue(a)) - isNaN(getSortValue(b)) || sign * (getSortValue(a) - getSortValue(b));
  body.append(...[...body.rows].sort(compareRows));
}

for (const heading of $$("table.sortable thead th")) {
  heading.append(createElement("button", { className: "sort", onclick: () => toggleSort(heading) }, ...heading.childNodes));
}

$("#name-search").oninput = ({ target }) => {
  const words = splitWords(target.value);
  const rows = $$("#leaderboard tbody tr");
  for (const row of rows) {
    const name = `${figures.names[row.dataset.of]} ${figures.labels[row.dataset.of]}`.toLowerCase();
    row.hidden = !words.every((word) => name.includes(word));
  }
  const matchCount = rows.filter((row) => !row.hidden).length;
  $("#leaderboard [role=status]").textContent = words.length ? `${formatCount(matchCount)} of ${pluralize(rows.length, "classifier")}` : "";
};

$("#theme").onclick = () => {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
};

// Expand all sections for printing.
addEventListener("beforeprint", () => {
  const collapsed = $$("details:not([open], figure *)");
  for (const details of collapsed) details.open = true;
  drawVisibleCharts();
  addEventListener("afterprint", () => collapsed.forEach((details) => (details.open = false)), { once: true });
});

document.documentElement.dataset.ready = "";
