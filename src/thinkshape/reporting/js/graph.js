// A graph of thinking. The browser measures the nodes, and dagre places them.

const SMALLEST_SCALE = 0.72;
const MARKS = { answer: "holds the answer", false: "has a false equation", dead: "leads nowhere" };
const graphEdges = new WeakMap();

function drawGraph(source, details, math) {
  const prose = details.prose && drawPieces(details.prose, math);
  if (!details.nodes) {
    return [make("div.graph", make("p.fault", details.reason), make("pre", source)), prose];
  }
  const canvas = make("div.canvas", details.nodes.map((node) => drawNode(node, math)));
  graphEdges.set(canvas, details.edges);
  const cycle = details.has_cycle && make("p.fault", "Broken graph. It has a cycle.");
  const legend = make("p.legend", Object.entries(MARKS).map(([mark, meaning]) => make("span", make(`i.sample.${mark}`), meaning)));
  return [make("div.graph", cycle, make("div.frame", canvas), legend, make("details", make("summary", "Source"), make("pre", source))), prose];
}

function drawNode(node, math) {
  // In "name: 2 + 3 = 5", the name gets a line of its own, so that the equation stays whole.
  const [first, ...rest] = node.label;
  const named = typeof first === "string" && first.match(/^([^:=]{1,60}: )(.*)$/s);
  const label = named ? [make("span.name", named[1]), drawPieces([named[2], ...rest], math)] : drawPieces(node.label, math);
  return make(
    `div.node.${node.false ? "false" : ""}.${node.dead ? "dead" : ""}.${node.answer ? "answer" : ""}`,
    make("div", label),
    node.false?.map((truth) => make("small.fault", `False: ${truth}`)),
    node.dead && make("small", "Dead end"),
  );
}

/** Nodes have sizes only once they are on the page. */
function layOutGraphs(within) {
  for (const canvas of findAll(".canvas:not(.laid)", within)) {
    const graph = new dagre.graphlib.Graph().setGraph({ nodesep: 16, ranksep: 34, marginx: 4, marginy: 4 });
    const nodes = [...canvas.children];
    nodes.forEach((node, place) => graph.setNode(place, { width: node.offsetWidth, height: node.offsetHeight }));
    for (const [from, to] of graphEdges.get(canvas)) graph.setEdge(from, to, {});
    try {
      dagre.layout(graph);
    } catch {
      canvas.closest(".graph").querySelector("details").open = true;
      canvas.replaceWith(make("p.fault", "This graph could not be laid out."));
      continue;
    }
    nodes.forEach((node, place) => {
      const { x, y, width, height } = graph.node(place);
      Object.assign(node.style, { left: `${x - width / 2}px`, top: `${y - height / 2}px` });
    });
    const { width, height } = graph.graph();
    const edges = graph.edges().map((edge) => drawEdge(graph.edge(edge).points));
    canvas.prepend(fill(makeSvg("svg", { width, height }), edges));
    const zoom = Math.min(1, Math.max(SMALLEST_SCALE, canvas.parentElement.clientWidth / width));
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px`, zoom });
    canvas.classList.add("laid");
  }
}

function drawEdge(points) {
  const [first, last, before] = [points[0], points.at(-1), points.at(-2)];
  const bends = points.slice(1, -1).map((point, place) => {
    const next = points[place + 2];
    const end = next === last ? last : { x: (point.x + next.x) / 2, y: (point.y + next.y) / 2 };
    return `Q${point.x},${point.y} ${end.x},${end.y}`;
  });
  const angle = (Math.atan2(last.y - before.y, last.x - before.x) * 180) / Math.PI;
  return [
    makeSvg("path", { class: "edge", d: `M${first.x},${first.y} ${bends.join(" ")} L${last.x},${last.y}` }),
    makeSvg("path", { class: "arrow", d: "M0,0 L-8,-4 L-8,4 Z", transform: `translate(${last.x},${last.y}) rotate(${angle})` }),
  ];
}
