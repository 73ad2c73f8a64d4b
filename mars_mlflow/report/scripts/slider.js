// The top-k slider. Python has counted every stop (embedded/slider.py); this only shows them.

const MAX_LISTED_TIES = 10;

// What a query counts at a stop, and the share that goes with it. NaN without scores.
function getMetricAt(stop, query) {
  const { stops, total, ...byMembers } = figures.slider;
  const [kind, members] = parseQuery(query);
  const [found, alone] = [byMembers.found, byMembers.alone].map(
    (counts) => (counts[members] ?? counts[members.toReversed()])?.[stop] ?? NaN,
  );
  const selected = byMembers.selected?.[members]?.[stop] ?? stops[stop];
  const [count, outOf] = {
    any: [total[stop]],
    missed: [figures.positives - total[stop]],
    alone: [alone, total[stop]],
    occluded: [total[stop] - found, total[stop]],
    found: [found],
    alarm: [selected - found],
    precision: [found, selected],
    recall: [found, figures.positives],
  }[kind] ?? [NaN];
  return { count, share: count / outOf };
}

function startSlider(live, range) {
  const texts = $$("[data-rows], [data-share], [data-figure]", live);
  const marks = Map.groupBy($$("[data-size]", live), (mark) => mark.closest("figure") ?? mark.className);
  const initialTexts = new Map(texts.map((text) => [text, text.textContent]));

  const leaderboard = $("#leaderboard tbody");
  const initialRows = [...leaderboard.rows];

  // Order by the user's sort column if it is visible, or else by ShineThrough in the current view.
  function sortLeaderboard(stop, isTopK) {
    const getCount = (kind, row) => figures.slider[kind][row.dataset.of]?.[stop] ?? -1;
    const compareRows = (a, b) => getCount("alone", b) - getCount("alone", a) || getCount("found", b) - getCount("found", a);
    leaderboard.append(...(isTopK ? initialRows.toSorted(compareRows) : initialRows));
    const heading = $("#leaderboard th[aria-sort]");
    if (heading && isTopK && heading.matches(".own")) heading.ariaSort = null;
    else if (heading) sortRows(heading);
  }

  function showTies(stop, isTopK) {
    const getTieSize = (member) => (isTopK && figures.slider.tieSizes[member]?.[stop]) || 0;
    for (const row of initialRows) row.classList.toggle("tied", getTieSize(row.dataset.of) > 0);
    const tied = allMembers.filter(getTieSize).map((member) => `${figures.labels[member]} (${pluralize(getTieSize(member), "row")})`);
    $("#ties").hidden = !tied.length;
    const remainder = tied.length > MAX_LISTED_TIES ? ` and ${formatCount(tied.length - MAX_LISTED_TIES)} more` : "";
    $("#ties span").textContent = tied.slice(0, MAX_LISTED_TIES).join(", ") + remainder;
  }

  function redraw() {
    const stop = +range.value;
    const isTopK = $("[value=equal]", live).checked;
    const k = figures.slider.stops[stop];
    range.ariaValueText = `k = ${formatCount(k)}`;
    $("output", live).value = isTopK
      ? `Each predicts positive for its ${figures.slider.selected ? `top-scored rows, up to a weight of ${formatCount(k)}` : pluralize(k, "top-scored row")}`
      : "Slide to set k, the predicted positives of each";
    if (isTopK) live.dataset.stop = stop;
    else delete live.dataset.stop;

    for (const text of texts) {
      const { rows, figure, share, places } = text.dataset;
      if (!isTopK) text.textContent = initialTexts.get(text);
      else if (share) text.textContent = formatDecimal(getMetricAt(stop, share).share, +places);
      else text.textContent = formatCount(getMetricAt(stop, rows ?? figure).count);
      if (rows) text.disabled = !parseNumber(text);
    }
    for (const group of marks.values()) {
      const counts = group.map((mark) => parseNumber(findCountElement(mark)) || 0);
      const maxCount = Math.max(...counts) || 1;
      group.forEach((mark, index) => mark.style.setProperty("--size", counts[index] / maxCount));
    }
    sortLeaderboard(stop, isTopK);
    showTies(stop, isTopK);
  }

  $("#alerts").oninput = ({ target }) => {
    if (target === range) $("[value=equal]", live).checked = true;
    redraw();
  };
  redraw();
  new ResizeObserver(([{ target }]) => {
    document.documentElement.style.setProperty("--bar-height", `${target.offsetHeight}px`);
  }).observe($("#alerts"));
}

if (figures.slider) startSlider($("#live"), $("#alerts [type=range]"));

