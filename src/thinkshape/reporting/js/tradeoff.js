// The first screen's plot. Its ranges are set here, so that labels can be placed in pixels.

const TRADEOFF_MARGIN = { l: 46, r: 12, t: 12, b: 46 };
const ROLES = ["after", "before", "other", "control"];

function tradeoffChart(evaluations, element) {
  const points = evaluations.filter((each) => each.accuracy !== null);
  points.sort((one, other) => ROLES.indexOf(one.role) - ROLES.indexOf(other.role));
  const [fewest, most] = [Math.min, Math.max].map((end) => end(...points.map((point) => point.tokens)));
  const isLog = fewest > 0 && most / fewest > 6;
  const along = (point) => (isLog ? Math.log10(point.tokens) : point.tokens);
  const room = Math.max((most - fewest) * 0.3, most * 0.2, 1);
  const xRange = isLog ? [Math.log10(fewest / 1.6), Math.log10(most * 1.6)] : [Math.max(fewest - room, -room / 8), most + room];
  const ends = points.flatMap((point) => point.accuracy_interval);
  const [low, high] = [Math.min(...ends), Math.max(...ends)];
  const air = (high - low) * 0.05;
  const yRange = [Math.max(low - 3 * air, -air), Math.min(high + 3 * air, 1 + air)];
  const { l, r, t, b } = TRADEOFF_MARGIN;
  const [width, height] = [element.clientWidth - l - r, element.clientHeight - t - b];
  const share = (value, [start, end]) => (value - start) / (end - start);
  const spots = points.map((point) => ({
    point,
    text: point.name,
    x: width * share(along(point), xRange),
    y: height * (1 - share(point.accuracy, yRange)),
  }));
  const arrows = spots
    .map((spot) => [spots.find(({ point }) => point.name === spot.point.origin), spot])
    .filter(([from, to]) => from && Math.hypot(from.x - to.x, from.y - to.y) > 40);
  // Where a name has no room, as on a phone, the points get numbers, and the names go below.
  const isCrowded = placeLabels(spots, arrows, width, height).includes(null);
  if (isCrowded) spots.forEach((spot, place) => (spot.text = String(place + 1)));
  fill(element.nextElementSibling, isCrowded && points.map(({ name }) => make("li", name)));
  const annotations = placeLabels(spots, arrows, width, height).flatMap((offset, place) =>
    offset ? [pointLabel(spots[place], along(points[place]), offset)] : [],
  );
  for (const [{ point: before }, { point: after }] of arrows) {
    const tail = { ax: along(before), ay: before.accuracy, axref: "x", ayref: "y", startstandoff: 12 };
    const arrow = { arrowcolor: colour("after"), arrowwidth: 1.5, arrowhead: 2, opacity: 0.55, standoff: 13 };
    annotations.push({ text: "", x: along(after), y: after.accuracy, ...tail, ...arrow });
  }
  const title = `${points.some((point) => point.tokens_estimated) ? "Estimated" : "Generated"} tokens per problem`;
  const scale = isLog ? { type: "log", dtick: most / fewest > 100 ? 1 : "D2", minorloglabels: "complete" } : {};
  return {
    traces: points.map(pointTrace).reverse(),
    layout: {
      margin: TRADEOFF_MARGIN,
      annotations,
      xaxis: axis(title + (isLog ? " (log scale)" : ""), { range: xRange, tickformat: ",~r", automargin: false, ...scale }),
      yaxis: axis("", { range: yRange, tickformat: "~%", automargin: false }),
    },
  };
}

function pointTrace({ name, role, tokens, accuracy, accuracy_interval: [low, high] }) {
  const symbol = role === "control" ? "diamond" : "circle";
  const size = role === "before" || role === "after" ? 16 : 12;
  return {
    x: [tokens],
    y: [accuracy],
    mode: "markers",
    marker: { size, symbol, color: colour(role), line: { color: colour("card"), width: 2 } },
    error_y: { array: [high - accuracy], arrayminus: [accuracy - low], color: `${colour(role)}44`, thickness: 3, width: 0 },
    hovertemplate: `${plain(name)}<br>%{y:.1%} right, %{x:,.0f} tokens<extra></extra>`,
  };
}

function pointLabel({ text, point: { role, accuracy } }, x, { dx, dy, isFar }) {
  return {
    text: role === "after" ? `<b>${plain(text)}</b>` : plain(text),
    x,
    y: accuracy,
    ax: dx,
    ay: dy,
    xanchor: dx > 0 ? "left" : "right",
    font: { size: LABEL_SIZE, color: colour(role === "control" ? "warn" : role === "after" ? "after" : "ink") },
    arrowcolor: isFar ? colour("soft") : "rgba(0,0,0,0)",
    arrowwidth: 0.8,
    arrowhead: 0,
    standoff: 7,
  };
}
