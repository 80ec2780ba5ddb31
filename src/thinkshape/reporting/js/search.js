// Searching the text of the traces, a chunk at a time so that the page stays responsive.

const MOST_HIGHLIGHTS = 500;
const searchTexts = new Map();

async function textsOfChunk(chunk) {
  if (!searchTexts.has(chunk)) {
    const lower = (pieces) => sourceOf(pieces).toLowerCase();
    const texts = (await unpack(`text-${chunk}`)).map((problem) => ({
      question: lower([...problem.question, ...[...problem.earlier, ...problem.later].flatMap(([, pieces]) => pieces)]),
      outputs: problem.outputs.map((output) => (output ? lower(output.parts) : "")),
    }));
    searchTexts.set(chunk, texts);
  }
  return searchTexts.get(chunk);
}

/** Maps each line that holds `words` to the columns that do. Null once `isStale()`. */
async function searchLines(lines, words, isStale) {
  const found = new Map();
  let rested = performance.now();
  for (const line of lines) {
    const { question, outputs } = (await textsOfChunk(line.chunk))[line.slot];
    const holds = (own, column) => own && (own.id.toLowerCase().includes(words) || outputs[column].includes(words));
    const columns = [...line.outputs.keys()].filter((column) => holds(line.outputs[column], column));
    if (columns.length || question.includes(words)) found.set(line, columns);
    if (performance.now() - rested > 30) {
      await pause();
      rested = performance.now();
    }
    if (isStale()) return null;
  }
  return found;
}

function highlight(words, within) {
  const ranges = [];
  const walker = document.createTreeWalker(within, NodeFilter.SHOW_TEXT);
  const pattern = new RegExp(words.replace(/[^\w\s]/g, (sign) => (sign < "\x7f" ? `\\${sign}` : sign)), "gi");
  while (words && ranges.length < MOST_HIGHLIGHTS && walker.nextNode()) {
    for (const match of walker.currentNode.data.matchAll(pattern)) {
      const range = new Range();
      range.setStart(walker.currentNode, match.index);
      range.setEnd(walker.currentNode, match.index + match[0].length);
      if (ranges.length < MOST_HIGHLIGHTS) ranges.push(range);
    }
  }
  CSS.highlights?.set("found", new Highlight(...ranges));
  // Backwards, so that each box comes to rest on its first match.
  for (const range of ranges.reverse()) {
    const box = range.startContainer.parentElement.closest(".text");
    if (box) scrollWithin(box, range, 60);
  }
}
