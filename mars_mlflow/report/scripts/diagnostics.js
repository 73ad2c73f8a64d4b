// One classifier's confusion matrix and calibration curve, from embedded/profiles.py.

function showConfusionMatrix(index) {
  const { labels, matrices } = figures.diagnostics;
  const counts = matrices[index].map((values) => values.map((value) => value ?? NaN));
  const createHeading = (label, scope) => createElement("th", { scope }, label);
  const createRow = (values, row) => {
    const total = values.reduce((sum, value) => sum + value);
    const cells = values.map((value, column) => {
      const title = `${formatDecimal(value / total, 3)} of true label ${labels[row]}`;
      const cell = createElement("td", { className: row === column ? "correct" : "", title }, formatCount(value));
      cell.style.setProperty("--fraction", value / total || 0);
      return cell;
    });
    return createElement("tr", {}, createHeading(labels[row], "row"), ...cells);
  };
  const headings = ["True \\ predicted", ...labels.slice(0, counts[0].length)].map((label) => createHeading(label, "col"));
  $(".confusion thead").replaceChildren(createElement("tr", {}, ...headings));
  $(".confusion tbody").replaceChildren(...counts.map(createRow));
}

function showCalibrationCurve(index) {
  const bins = figures.diagnostics.calibrations[index];
  $("#calibration").hidden = !bins;
  $("#no-calibration").hidden = !!bins;
  if (!bins) return;
  const maxSupport = Math.max(...bins.map(([, , support]) => support));
  const points = bins.map(([probability, frequency]) => [300 * probability, 200 * (1 - frequency)]);
  const cellTexts = bins.map(([probability, frequency, support]) => [formatDecimal(probability, 3), formatDecimal(frequency, 3), formatCount(support)]);
  const createMarker = ([x, y], bin) => {
    const marker = $("#calibration defs circle").cloneNode(true);
    const radius = Math.max(2, 8 * Math.sqrt(bins[bin][2] / maxSupport));
    for (const [name, value] of [["cx", x], ["cy", y], ["r", radius]]) marker.setAttribute(name, value);
    const [probability, frequency] = cellTexts[bin];
    marker.firstChild.textContent = `Predicted ${probability}, observed ${frequency}, ${pluralize(bins[bin][2], figures.unit)}`;
    return marker;
  };
  const createRow = (texts) => createElement("tr", {}, ...texts.map((text) => createElement("td", {}, text)));
  $("#calibration polyline").setAttribute("points", points.join(" "));
  $("#calibration .markers").replaceChildren(...points.map(createMarker));
  $("#calibration tbody").replaceChildren(...cellTexts.map(createRow));
}
