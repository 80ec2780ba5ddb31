// What all charts share: the page's look, and drawing those that can be seen.

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const seriesColour = (place) => colour(`series-${place % 8}`);

/** Plotly reads some HTML in its labels, and fills in "%{...}". */
const plain = (text) => text.replace(/[&<>%]/g, (sign) => `&#${sign.charCodeAt(0)};`);

function axis(title, changes) {
  return {
    title: { text: title, standoff: 8, font: { size: 12 } },
    gridcolor: colour("line"),
    zeroline: false,
    ticklabelstandoff: 5,
    fixedrange: true,
    automargin: true,
    ...changes,
  };
}

function plot(element, { traces, layout }) {
  const font = { family: getComputedStyle(element).fontFamily, size: 12, color: colour("soft") };
  const shared = {
    width: element.clientWidth,
    height: element.clientHeight,
    font,
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    margin: { l: 8, r: 12, t: 10, b: 8 },
    showlegend: false,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    hoverlabel: { font: { ...font, color: colour("card") }, bgcolor: colour("ink"), bordercolor: colour("ink") },
    dragmode: false,
  };
  return Plotly.react(element, traces, { ...shared, ...layout }, { displayModeBar: false });
}

async function drawCharts(figures) {
  for (const element of findAll("[data-chart]")) {
    const look = `${element.clientWidth} ${colour("card")}`;
    if (!element.clientWidth || element.dataset.drawn === look) continue;
    element.dataset.drawn = look;
    const placeIn = (name) => element.closest(`[data-${name}]`).dataset[name];
    const charts = {
      tradeoff: () => tradeoffChart(figures.benchmarks[placeIn("benchmark")], element),
      curves: () => curvesChart(figures.training.charts[placeIn("place")]),
      fit: () => fitChart(figures.diversity[placeIn("benchmark")].fits[placeIn("place")]),
      attention: () => attentionChart(figures.attention.problems[placeIn("problem")][placeIn("place")]),
      passRates: () => passRatesChart(figures.data.filters[placeIn("place")]),
    };
    await plot(element, charts[element.dataset.chart]());
    await pause();
  }
}
