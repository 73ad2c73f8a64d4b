// The line charts, and the lists that choose one view among several.

// Plotly sizes a chart by its box, so a hidden one waits until it is shown.
function drawVisibleCharts() {
  for (const chart of $$(".chart:not(.drawn)")) {
    if (chart.closest("details:not([open]), [hidden]")) continue;
    chart.classList.add("drawn");
    const { data, layout } = JSON.parse($("script", chart).textContent);
    Plotly.newPlot($("div", chart), data, layout, { displayModeBar: false, responsive: true });
  }
}

for (const choice of $$(".views select")) {
  choice.onchange = () => {
    $$(".view", choice.closest(".views")).forEach((view, index) => (view.hidden = index !== choice.selectedIndex));
    drawVisibleCharts();
  };
}

// Plotly's legends cannot have titles, so the chart takes that of the entry under the pointer.
document.addEventListener("pointerover", ({ target }) => {
  const chart = target.closest(".chart");
  if (!chart) return;
  const entry = target.closest(".legend .traces")?.textContent ?? "";
  const isNamed = (member) => figures.labels[member] !== figures.names[member] && entry.includes(figures.labels[member]);
  chart.title = allMembers.filter(isNamed).map((member) => figures.names[member]).join("\n");
});

document.addEventListener("toggle", drawVisibleCharts, true);
drawVisibleCharts();

