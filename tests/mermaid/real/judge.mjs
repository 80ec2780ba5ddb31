// Reads a JSON list of sources on stdin. Writes, for each, Mermaid's nodes and edges or its error.
import { readFileSync } from "node:fs";
import mermaid from "mermaid";
// The package does not export its parser; the lock file pins this path.
import { parseFlowchart } from "./node_modules/@mermaid-js/diagram-flowchart/dist/parser/index.js";

async function judge(source) {
  try {
    await mermaid.parse(source);
  } catch (error) {
    return { valid: false, error: error.message };
  }
  // mermaid.parse gives only the verdict, so the graph comes from the parser that it calls.
  const { model } = parseFlowchart(source);
  return {
    valid: true,
    nodes: [...model.vertices.values()].map((vertex) => [vertex.id, vertex.text]),
    edges: model.edges.map((edge) => [edge.start, edge.end]),
  };
}

const verdicts = [];
for (const source of JSON.parse(readFileSync(0, "utf8"))) verdicts.push(await judge(source));
process.stdout.write(JSON.stringify(verdicts));
