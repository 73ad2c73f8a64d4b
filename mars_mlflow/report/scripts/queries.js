// The rows behind a count. A query such as "alone:0,3" is a kind of set and its classifiers.
// An enclosing data-stop puts it at that stop of the slider, data-class makes that class the
// positive one, and data-within keeps it to one of the page's further sets, such as a segment.

const allMembers = figures.labels.map((_, member) => member);

// Build the per-row predicates for the stop, class and subset that enclose `source`.
function buildContext(source, rows) {
  const getSetting = (name) => source.closest(`[data-${name}]`)?.dataset[name];
  const [stop, target, within] = ["stop", "class", "within"].map((name) => +getSetting(name));
  const getIndex = (member, row) => member * rows.length + row;
  const context = {
    titleSuffix: "",
    isPositive: (row) => rows.positive[row],
    isTruePositive: (member, row) => rows.found[getIndex(member, row)],
    isFalsePositive: (member, row) => rows.alarms[getIndex(member, row)],
    getPrediction: (member, row) => rows.classes[rows.answers[getIndex(member, row)]] ?? "",
  };
  const setPredictedPositives = (isPredictedPositive) => {
    context.isTruePositive = (member, row) => context.isPositive(row) && isPredictedPositive(member, row);
    context.isFalsePositive = (member, row) => !context.isPositive(row) && isPredictedPositive(member, row);
  };
  if (stop >= 0) {
    const isPredictedPositive = (member, row) => rows.firstStops[getIndex(member, row)] <= stop;
    const label = rows.classes[figures.positive];
    const other = rows.classes.length === 2 ? rows.classes[1 - figures.positive] : `not ${label}`;
    setPredictedPositives(isPredictedPositive);
    context.getPrediction = (member, row) =>
      member in figures.slider.found ? (isPredictedPositive(member, row) ? label : other) : "";
    context.titleSuffix = `, at top k = ${formatCount(figures.slider.stops[stop])}`;
  } else if (target >= 0) {
    context.isPositive = (row) => rows.truth[row] === target;
    setPredictedPositives((member, row) => rows.answers[getIndex(member, row)] === target);
    context.titleSuffix = `, for class "${rows.classes[target]}"`;
  }
  context.includesRow = (row) => !(within >= 0) || rows.sets[getIndex(within, row)];
  if (within >= 0) context.titleSuffix += ` (${getSetting("title")})`;
  return context;
}

function formatNames(members, joiner) {
  const labels = members.slice(0, 6).map((member) => figures.labels[member]);
  if (members.length > 6) labels.push(`${members.length - 6} more`);
  return labels.length < 2 ? labels[0] : `${labels.slice(0, -1).join(", ")} ${joiner} ${labels.at(-1)}`;
}

// The title of a query's set, and the test of whether a row is in it.
function resolveQuery(query, { isPositive, isTruePositive, isFalsePositive, getPrediction }) {
  const [kind, members] = parseQuery(query);
  const [first, ...others] = members;
  const inside = new Set(members);
  const outside = allMembers.filter((member) => !inside.has(member));
  const otherFamilies = allMembers.filter((member) => figures.families[member] !== figures.families[first]);
  const isFoundByAny = (group, row) => group.some((member) => isTruePositive(member, row));
  const countTruePositives = (row) => allMembers.filter((member) => isTruePositive(member, row)).length;
  const repeatsError = (member, row) => isFalsePositive(member, row) && getPrediction(member, row) === getPrediction(first, row);
  const [either, one] = [formatNames(members, "or"), figures.labels[first]];
  const formatOthers = (words) => (others.length ? ` ${words} ${formatNames(others, "or")}` : "");
  const [mistakes, hits] = [figures.mistake, figures.hit].map((noun) => `${capitalize(noun)}s`);
  return {
    every: ["Rows", () => true],
    positive: ["Positives", isPositive],
    any: [`${hits} of at least one classifier`, (row) => isFoundByAny(allMembers, row)],
    all: [`${hits} of all classifiers`, (row) => countTruePositives(row) === allMembers.length],
    several: [`${hits} of several classifiers`, (row) => countTruePositives(row) > 1],
    single: [`Exclusive ${figures.hit}s`, (row) => countTruePositives(row) === 1],
    missed: ["Missed by all", (row) => isPositive(row) && !isFoundByAny(allMembers, row)],
    found: [`${hits} of ${either}`, (row) => isFoundByAny(members, row)],
    alone: [`Exclusive ${figures.hit}s of ${either}`, (row) => isFoundByAny(members, row) && !isFoundByAny(outside, row)],
    occluded: [
      `Missed by ${formatNames(members, "and")}, but not by all`,
      (row) => !isFoundByAny(members, row) && isFoundByAny(outside, row),
    ],
    exactly: [
      `${hits} of exactly ${formatNames(members, "and")}`,
      (row) => members.every((member) => isTruePositive(member, row)) && !isFoundByAny(outside, row),
    ],
    unrivalled: [
      `${hits} of ${one} and of no other family`,
      (row) => isTruePositive(first, row) && !isFoundByAny(otherFamilies, row),
    ],
    gains: [`${hits} of ${one}${formatOthers("and not of")}`, (row) => isTruePositive(first, row) && !isFoundByAny(others, row)],
    alarm: [`${mistakes} of ${either}`, (row) => members.some((member) => isFalsePositive(member, row))],
    costs: [
      `${mistakes} of ${one}${formatOthers("and not of")}`,
      (row) => isFalsePositive(first, row) && !others.some((member) => repeatsError(member, row)),
    ],
  }[kind];
}

