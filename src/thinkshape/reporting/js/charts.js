// The smaller charts. Each gives Plotly's traces and layout.

function curvesChart({ lines, is_share }) {
  const traces = lines.map(({ name, x, y, style }) => ({
    name: plain(name),
    x,
    y,
    cliponaxis: false,
    mode: x.length > 20 ? "lines" : "lines+markers",
    line: { color: seriesColour(style), width: 2, dash: style < 8 ? "solid" : "dot" },
    hovertemplate: `${plain(name)}<br>%{y} at step %{x}<extra></extra>`,
  }));
  const steps = Math.max(...lines.map(({ x }) => x.at(-1)));
  const yaxis = axis("", is_share ? { tickformat: "~%", rangemode: "nonnegative" } : { rangemode: "tozero", exponentformat: "power" });
  return { traces, layout: { xaxis: axis("Step", { showgrid: false, dtick: steps < 8 ? 1 : null }), yaxis } };
}

function fitChart({ x, y, names, sizes, fit }) {
  const size = sizes?.map((each) => 7 + 17 * Math.sqrt(each / Math.max(...sizes))) ?? 11;
  const marker = { size, color: colour("after"), opacity: 0.75 };
  const hovertemplate = "%{text}<br>%{y:.1%} right at %{x:.3~r}<extra></extra>";
  const traces = [{ x, y, text: names.map(plain), mode: "markers", marker, hovertemplate, cliponaxis: false }];
  if (fit) {
    const ends = [Math.min(...x), Math.max(...x)];
    const line = { color: colour("before"), width: 1.5, dash: "dash" };
    traces.push({ x: ends, y: ends.map((end) => fit.intercept + fit.slope * end), mode: "lines", line, hoverinfo: "skip" });
  }
  const xaxis = axis("Count per output", { dtick: sizes && Math.max(...x) < 8 ? 1 : null });
  return { traces, layout: { xaxis, yaxis: axis("", { tickformat: "~%", ...(sizes && { range: [-0.08, 1.08] }) }) } };
}

function passRatesChart(rates) {
  const traces = Object.entries({ kept: "after", dropped: "before" }).map(([name, shade]) => ({
    type: "bar",
    name,
    x: rates[name].map(([rate]) => rate),
    y: rates[name].map(([, problems]) => problems),
    // A lone bar would fill the chart.
    width: rates.kept.length + rates.dropped.length > 1 ? undefined : 0.05,
    marker: { color: colour(shade) },
    hovertemplate: `%{y:,} ${name} at %{x}<extra></extra>`,
  }));
  const xaxis = axis("Pass rate", { tickformat: "~%", showgrid: false, autorangeoptions: { include: [0, 1] } });
  return { traces, layout: { barmode: "stack", showlegend: true, xaxis, yaxis: axis("Problems") } };
}
