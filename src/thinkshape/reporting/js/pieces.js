// Drawing the pieces of markup.py. A piece is a string, or [kind, opening, inside, closing, details].

function sourceOf(pieces) {
  return pieces.map((piece) => (typeof piece === "string" ? piece : piece[1] + sourceOf(piece[2]) + piece[3])).join("");
}

function drawPieces(pieces, math) {
  // A block makes its own line breaks.
  const isBlock = (piece) =>
    Array.isArray(piece) && (/graph|fold|gap|cut/.test(piece[0]) || (/math/.test(piece[0]) && isBlockMath(piece[1], math)));
  return pieces.map((piece, place) => {
    if (typeof piece !== "string") return drawPiece(piece, math);
    const text = isBlock(pieces[place - 1]) ? piece.trimStart() : piece;
    return isBlock(pieces[place + 1]) ? text.trimEnd() : text;
  });
}

const isBlockMath = (source, math) => /^<math[^>]* display="block"/.test(math[source]);

function drawPiece([kind, opening, pieces, , details], math) {
  if (kind.startsWith("math")) {
    const classes = kind.replace(" ", ".") + (isBlockMath(opening, math) ? ".block" : "");
    return Object.assign(make(`span.${classes}`, drawMath(opening, math)), { title: opening });
  }
  if (kind === "graph") return drawGraph(drawPieces(pieces, {}), details, math);
  const inside = drawPieces(pieces, math);
  switch (kind) {
    case "thinking":
      return drawPart(kind, inside, !details && " · never closed");
    case "reply":
      return drawPart(kind, inside);
    case "candidate":
    case "transition":
      return Object.assign(make(`mark.${kind}`, inside), { title: kind });
    case "fold":
      return make("details.fold", make("summary", `Loop: ${counted(opening.length, "character")} of repeats`), opening);
    case "gap":
      return make("div.cut", `${counted(details, "character")} left out of this report`);
    case "cut":
      return make("div.cut", "✂ The intervention cut here");
    default:
      return make(`span.${kind}`, inside);
  }
}

function drawPart(kind, inside, remark) {
  return make(`div.part.${kind}`, make("h4", kind, remark), make("div.text", inside.length ? inside : make("small", "(empty)")));
}
