// One problem, with two models' outputs side by side.

const isWrong = (state) => Boolean(state) && state !== "right" && state !== "ungraded";
const stateClass = (state) => (isWrong(state) ? "wrong" : (state ?? "absent"));
const signed = (value) => `${value < 0 ? "−" : "+"}${Math.abs(value).toFixed(Math.abs(value) < 0.01 && value ? 4 : 2)}`;

function drawProblem(line, problem, math, columns) {
  const answer = problem.answer.length > 0 && ["Reference answer ", make("b", drawPieces(problem.answer, math))];
  const name = [line.outputs[columns.after]?.group, line.sample > 1 && `sample ${line.sample}`].filter(Boolean).join(", ");
  const asked = [drawTurns(problem.earlier, math), make("div.text", drawPieces(problem.question, math)), drawTurns(problem.later, math)];
  fill(find("#question"), asked, make("p", make("span", answer), make("span", name)));
  for (const [side, column] of Object.entries(columns)) {
    const output = problem.outputs[column];
    const { id, state, tokens } = line.outputs[column] ?? {};
    const size = output && make("small", output.estimated && "~", counted(tokens, "token"));
    fill(find(`#${side} .outcome`), output && [make("small.id", id), size, make(`b.badge.${stateClass(state)}`, state)]);
    fill(find(`#${side} .output`), output ? drawOutput(output, math) : make("p.aside", "This model has no output for this problem."));
  }
  layOutGraphs(find("#problem"));
}

/** Scrolls each text to its longest fold, with the round before it in view. */
function jumpToFolds() {
  for (const box of findAll("#problem .part > .text")) {
    const [fold] = findAll(".fold", box).sort((one, other) => other.textContent.length - one.textContent.length);
    if (fold?.closest(".graph > details")) fold.closest(".graph > details").open = true;
    if (fold) scrollWithin(box, fold, box.clientHeight / 2);
  }
}

function drawTurns(turns, math) {
  const turn = ([role, pieces]) => make("div.turn", make("small", role), make("div.text", drawPieces(pieces, math)));
  return turns.length > 0 && make("div.turns", turns.map(turn));
}

function drawOutput(output, math) {
  const { parts, capped, discarded, calls, given, followed, terms, unsaved, earlier } = output;
  const tags = ["candidate", "transition"];
  const drawn = parts.length ? drawPieces(parts, math) : [make("p.aside", unsaved ? "The file has its verdict, but not its text." : "The output is empty.")];
  const seen = tags.filter((tag) => drawn.some((part) => part.querySelector?.(`.${tag}`)));
  return [
    earlier && [make("p.aside", "This model was told instead:"), drawTurns(earlier, math)],
    drawn,
    capped && make("div.cut", "✂ Cut off at the token cap"),
    make(
      "div.facts",
      seen.length > 0 && make("p", seen.map((tag) => [make(`mark.${tag}`, tag), " "])),
      discarded && make("p", `${grouped(discarded)} of its tokens went into text that the decoding discarded.`),
      calls && make("p", `The decoding made ${grouped(calls[0])} calls`, calls[1] && `, which read ${counted(calls[1], "prompt token")}`, "."),
      followed && make("p", `It followed ${followed.filter(Boolean).length} of ${counted(followed.length, "instruction")}.`),
      given && make("p", "Its answer ", make("b", drawPieces(given, math))),
      terms && drawReward(Object.entries(terms)),
    ),
  ];
}

function drawReward(terms) {
  const total = terms.reduce((sum, [, value]) => sum + value, 0);
  const cell = (name, value, style) => make(`div.${style}`, make("dt", name), make("dd", signed(value)));
  return make("dl.terms", cell("reward", total, "total"), terms.map(([name, value]) => cell(name, value, value < 0 ? "loss" : "")));
}
