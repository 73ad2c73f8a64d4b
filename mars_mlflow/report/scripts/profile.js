// One classifier against each of the others.

const profile = $("#profile");
const indexByMember = new Map(figures.pairs.members.map((member, index) => [member, index]));

function getPairCount(counts, one, other) {
  const [low, high] = [indexByMember.get(one), indexByMember.get(other)].sort((a, b) => a - b);
  return figures.pairs[counts][(high * (high + 1)) / 2 + low];
}

function buildComparisonRow(member, other) {
  const countAdded = (counts, one, to) => getPairCount(counts, one, to) - getPairCount(counts, to, to);
  const createCountButton = (rows, query) =>
    createElement("button", { className: "count", disabled: !rows, dataset: { rows: query } }, formatCount(rows));
  const found = getPairCount("found", member, other);
  const addedTruePositives = countAdded("found", other, member);
  const addedFalsePositives = countAdded("alarms", other, member);
  const name = { className: "name", href: "#profile", title: figures.names[other], dataset: { member: other } };
  const cells = [
    createCountButton(addedTruePositives, `gains:${other},${member}`),
    createCountButton(countAdded("found", member, other), `gains:${member},${other}`),
    createCountButton(addedFalsePositives, `costs:${other},${member}`),
    createCountButton(countAdded("alarms", member, other), `costs:${member},${other}`),
    createCountButton(found, `found:${member},${other}`),
    formatDecimal(getPairCount("alone", member, other) / figures.found, 3),
    formatDecimal((figures.found - found) / figures.found, 3),
  ];
  const heading = createElement("th", { scope: "row" }, createElement("a", name, figures.labels[other]));
  const row = createElement("tr", {}, heading, ...cells.map((cell) => createElement("td", {}, cell)));
  return { addedTruePositives, addedFalsePositives, row };
}

function showProfile(member) {
  $("select", profile).value = member;
  const name = figures.names[member];
  $(".full-name", profile).textContent = name === figures.labels[member] ? "" : name;
  const [, ...cells] = $(`[data-of="${member}"]`, initialLeaderboard).cloneNode(true).cells;
  const [, ...headings] = initialLeaderboard.tHead.rows[0].cloneNode(true).cells;
  const createTile = (cell, index) =>
    createElement("div", {}, createElement("dt", {}, ...headings[index].childNodes), createElement("dd", {}, ...cell.childNodes));
  $(".tiles", profile).replaceChildren(...cells.map(createTile));
  const comparisonRows = figures.pairs.members.filter((other) => other !== member).map((other) => buildComparisonRow(member, other));
  comparisonRows.sort((a, b) => b.addedTruePositives - a.addedTruePositives || a.addedFalsePositives - b.addedFalsePositives);
  $(".sortable tbody", profile).replaceChildren(...comparisonRows.map(({ row }) => row));
  for (const heading of $$("th[aria-sort]", profile)) heading.ariaSort = null;
  showConfusionMatrix(indexByMember.get(member));
  showCalibrationCurve(indexByMember.get(member));
}

const initialLeaderboard = $("#leaderboard table").cloneNode(true); // Before the slider changes it.
$("select", profile).onchange = ({ target }) => showProfile(+target.value);
showProfile(+$("select", profile).value);

