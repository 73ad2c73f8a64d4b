// The dialog that lists the rows behind a count, with search and CSV.

const ROW_BATCH_SIZE = 200;
const MAX_VISIBLE_CLASSIFIERS = 12;
const dialog = $("#rows");
let rowData; // Unpacked when first needed.
let hasDialogEntry = false; // The open dialog has a history entry, so that Back closes it.
let dialogOpener, pendingBack;

async function openRows(source, query, expected) {
  const rows = await (rowData ??= loadData("row-data"));
  await pendingBack;
  const context = buildContext(source, rows);
  const [title, includesRow] = resolveQuery(query, context);
  const listed = [...rows.ids.keys()].filter((row) => context.includesRow(row) && includesRow(row));
  const sumWeights = (indices) => indices.reduce((sum, row) => sum + (rows.weights?.[row] ?? 1), 0);
  const members = [...new Set([...parseQuery(query)[1], ...figures.pairs.members, ...allMembers])];
  const rowColumns = [
    { heading: "id", getText: (row) => rows.ids[row] },
    { heading: "true label", getText: (row) => rows.classes[rows.truth[row]] ?? "" },
    ...(rows.weights ? [{ heading: "weight", getText: (row) => `${+rows.weights[row].toPrecision(8)}` }] : []),
    ...rows.shown.map(([heading, cells]) => ({ heading, getText: (row) => cells[row], getClassName: () => "context" })),
  ];
  const predictionColumns = members.map((member) => ({
    heading: figures.labels[member],
    name: figures.names[member],
    getText: (row) => context.getPrediction(member, row),
    getClassName: (row) => (context.isTruePositive(member, row) ? "found" : context.isFalsePositive(member, row) ? "alarm" : "silent"),
  }));
  const allColumns = [...rowColumns, ...predictionColumns];
  const visibleColumns = [...rowColumns, ...predictionColumns.slice(0, MAX_VISIBLE_CLASSIFIERS)];

  $("h2", dialog).textContent = title + context.titleSuffix;
  $(".extent", dialog).textContent = describeExtent(sumWeights(listed), expected, rows);
  $("thead", dialog).replaceChildren(
    createElement("tr", {}, ...visibleColumns.map(({ heading, name }) => createElement("th", { title: name ?? "" }, heading))),
  );
  const search = $("input", dialog);
  search.value = "";
  search.oninput = () => {
    const words = splitWords(search.value);
    // "name=value" matches the whole value in the columns whose heading contains "name".
    const predicates = words.map((word) => {
      const [, name, value] = word.match(/^(.+)=(.*)$/) ?? [];
      const namedColumns = name ? allColumns.filter(({ heading }) => heading.toLowerCase().includes(name)) : [];
      const exactColumns = namedColumns.filter(({ heading }) => heading.toLowerCase() === name);
      const columns = exactColumns.length ? exactColumns : namedColumns;
      return columns.length
        ? (row) => columns.some(({ getText }) => getText(row).toLowerCase() === value)
        : (row) => allColumns.some(({ getText }) => getText(row).toLowerCase().includes(word));
    });
    const matches = listed.filter((row) => predicates.every((isMatch) => isMatch(row)));
    $("[role=status]", dialog).textContent =
      (words.length ? `${formatCount(matches.length)} of ` : "") +
      pluralize(listed.length, figures.unit) +
      (rows.weights ? `, with a total weight of ${formatCount(sumWeights(matches))}` : "");
    $(".download", dialog).onclick = () => downloadCsv(toCsv(matches, allColumns), title);
    renderRows(matches, visibleColumns);
  };
  search.oninput();
  showDialogNear(source);
  if (matchMedia("(pointer: fine)").matches) search.focus(); // A phone's keyboard would hide the rows.
}

function describeExtent(listed, expected, { length: embeddedCount, weights, hasAllRows }) {
  const sentences = [];
  // `expected` may have been parsed from a rounded sum of weights.
  [listed, expected] = [listed, expected].map((count) => parseNumber({ textContent: formatCount(count) }));
  if (listed < expected && embeddedCount < figures.instances) {
    sentences.push(
      `Only ${formatCount(listed)} of these ${formatCount(expected)} are listed: to stay small, the page holds ` +
        `${formatCount(embeddedCount)} of the ${pluralize(figures.instances, figures.unit)}.` +
        (hasAllRows ? " rows.csv has every positive." : ""),
    );
  } else if (listed < expected) {
    sentences.push(`The count is ${formatCount(expected)}: a row counts once for each wrong class given to it.`);
  } else if (listed > expected && weights) {
    sentences.push(`The count is ${formatCount(expected)}: the top k includes only part of some rows' counts.`);
  }
  if (allMembers.length > MAX_VISIBLE_CLASSIFIERS) {
    sentences.push(`The CSV has the predictions of all ${formatCount(allMembers.length)} classifiers.`);
  }
  return sentences.join(" ");
}

function renderRows(rows, [id, ...columns]) {
  const [body, more] = [$("tbody", dialog), $(".more", dialog)];
  const createCells = (row) => [
    createElement("th", { scope: "row" }, id.getText(row)),
    ...columns.map(({ getText, getClassName }) => createElement("td", { className: getClassName?.(row) ?? "" }, getText(row))),
  ];
  more.onclick = () => {
    const next = rows.slice(body.rows.length, body.rows.length + ROW_BATCH_SIZE);
    body.append(...next.map((row) => createElement("tr", {}, ...createCells(row))));
    more.hidden = body.rows.length === rows.length;
  };
  body.replaceChildren();
  more.onclick();
  $(".copy", dialog).hidden = true;
}

function showDialogNear(source) {
  // A frame that is as tall as the page has its middle far out of sight.
  const isTall = innerHeight > screen.height;
  dialog.style.marginTop = isTall ? `${Math.max(16, source.getBoundingClientRect().top - 240)}px` : "";
  dialog.showModal();
  dialogOpener = source;
  if (!hasDialogEntry) history.pushState(history.state, "");
  hasDialogEntry = true;
}

// Remove the history entry of a dialog that was closed by other means than Back.
dialog.onclose = () => {
  if (dialog.open || !hasDialogEntry) return;
  pendingBack = new Promise((resolve) => addEventListener("popstate", resolve, { once: true }));
  history.back();
};

// As in io/spreadsheet.py, text that a spreadsheet would run gets an apostrophe.
function toCsv(rows, columns) {
  const isFormula = (text) => /^'*[=+\-@\t\r]/.test(text) && !/^'*[+-](\d+\.?\d*|\.\d+)(e[+-]?\d+)?'*$/i.test(text);
  const quoteCell = (text) => `"${isFormula(text) ? "'" : ""}${text.replaceAll('"', '""')}"`;
  const lines = [
    columns.map(({ heading, name }) => name ?? heading),
    ...rows.map((row) => columns.map(({ getText }) => getText(row))),
  ];
  return lines.map((line) => `${line.map(quoteCell).join(",")}\n`).join("");
}

function downloadCsv(csv, title) {
  const href = URL.createObjectURL(new Blob([csv], { type: "text/csv" }));
  createElement("a", { href, download: `${title.toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "-")}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
  // A sandbox, such as MLflow's viewer, drops a download silently.
  if (origin === "null" && parent !== window) {
    $(".copy", dialog).hidden = false;
    Object.assign($("textarea", dialog), { value: csv }).select();
  }
}

// A bar or bubble stands for the count with the same query that is nearest to it.
function findCountElement(mark) {
  const selector = `[data-rows="${mark.dataset.size}"]`;
  return $(selector, mark.closest(`:has(${selector})`));
}

document.addEventListener("click", ({ target }) => {
  const count = target.matches("[data-size]") ? findCountElement(target) : target.closest("[data-rows]");
  if (count) openRows(count, count.dataset.rows, +(count.dataset.count ?? parseNumber(count)));
  else if (target.matches("#rows .close")) dialog.close();
});
dialog.onpointerdown = ({ clientX, clientY }) => {
  const { left, right, top, bottom } = dialog.getBoundingClientRect();
  if (clientX < left || clientX > right || clientY < top || clientY > bottom) dialog.close();
};
document.addEventListener("pointerover", ({ target }) => {
  if (!target.matches("[data-size]")) return;
  const [title] = resolveQuery(target.dataset.size, {});
  target.title = `${title}: ${findCountElement(target).textContent}`;
});

