// The list of problems, with its filters. Each is listed with the output that passes them, which opens on the right.

const PAGE = 100;
// Of one output, and the output of the model on the left.
const FILTERS = {
  All: () => true,
  Right: (own) => own.state === "right",
  Wrong: (own) => isWrong(own.state),
  Loops: (own) => own.loops,
  Flipped: (own, left) => FILTERS.Gained(own, left) || FILTERS.Lost(own, left),
  Gained: (own, left) => isWrong(left?.state) && own.state === "right",
  Lost: (own, left) => Boolean(left) && !isWrong(left.state) && isWrong(own.state),
};
const FLIPS = ["Flipped", "Gained", "Lost"];

class TraceBrowser {
  constructor(index) {
    Object.assign(this, { index, filter: "All", turn: 0 });
    for (const each of findAll(".toolbar select, #search")) each.oninput = () => this.refresh();
    for (const side of ["before", "after"]) {
      find(`#${side} select`).onchange = ({ target }) => {
        this.columns[side] = target.selectedIndex;
        this.refresh(side === "after" ? target.selectedIndex : undefined);
      };
    }
    find("#problems").onkeydown = (event) => {
      const step = { ArrowDown: "nextElementSibling", ArrowUp: "previousElementSibling" }[event.key];
      if (!step) return;
      event.preventDefault();
      event.target[step]?.focus();
      event.target[step]?.click();
    };
  }

  open(place) {
    const { names, before, after, lines, judged } = this.index.benchmarks[place];
    const isOne = names.length === 1;
    Object.assign(this, { names, lines, columns: isOne ? { after } : { before, after }, chosen: null });
    if (isOne) this.filter = "All";
    find("#before").hidden = find("#scope").hidden = isOne;
    const isPair = judged || (names.length === 2 && lines.some((line) => line.outputs.every(Boolean)));
    find("#scope").value = isPair ? "" : "all";
    for (const select of findAll(".model select")) fill(select, names.map((name) => new Option(name))).disabled = isOne;
    const groups = [...new Set(lines.flatMap((line) => line.outputs.map((own) => own?.group)))].filter(Boolean).sort();
    fill(find("#group"), new Option("Any group", ""), groups.map((group) => new Option(group))).hidden = !groups.length;
    return this.refresh();
  }

  /** Opens one output, whatever the filters were. */
  reveal(column, id, tokens) {
    const isIt = (own) => own?.tokens === tokens && (own.id === id || (own.id.endsWith("…") && id.startsWith(own.id.slice(0, -1))));
    for (const each of findAll("#cause, #group, #search")) each.value = "";
    Object.assign(this, { filter: "All", chosen: this.lines.find((line) => isIt(line.outputs[column])) });
    find("#thinking").scrollIntoView();
    return this.refresh(column);
  }

  /** The columns of a line that pass. The search for loops, like that for words, always covers every model. */
  passing(line, filter, cause) {
    const left = line.outputs[this.columns.before];
    const isWide = this.isWide || filter === "Loops" || (filter === "All" && (!cause || cause === "loop"));
    return (isWide ? [...line.outputs.keys()] : [this.columns.after]).filter((column) => {
      const own = line.outputs[column];
      if (!own || (this.group && own.group !== this.group) || !FILTERS[filter](own, left)) return false;
      // As in `compare`, a flip has the cause of its wrong side.
      const { state, loops } = FLIPS.includes(filter) && !isWrong(own.state) ? left : own;
      return !cause || state === cause || (cause === "loop" && loops);
    });
  }

  /** Of the columns that pass, the one to show: one with the words, and then by the order or the one on the right. */
  choose(line, columns, order) {
    const holding = columns.filter((column) => this.found?.get(line).includes(column));
    const choices = holding.length ? holding : columns;
    if (choices.includes(this.columns.after) && !(order && this.isWide)) return this.columns.after;
    return choices.sort((one, other) => order * (line.outputs[one].tokens - line.outputs[other].tokens) || other - one)[0];
  }

  /** `column` is shown on the right this once, whether it passes or not. */
  async refresh(column) {
    const turn = ++this.turn;
    const [scope, group, cause, words] = ["#scope", "#group", "#cause", "#search"].map((name) => find(name).value);
    const order = Number(find("#order").value);
    Object.assign(this, { group, words: words.trim().toLowerCase(), isWide: scope === "all", found: null });
    find("#thinking").ariaBusy = "true";
    let lines = this.lines;
    if (this.words) {
      find("#count").textContent = "Searching…";
      const found = await searchLines(lines, this.words, () => turn !== this.turn);
      if (!found) return;
      [this.found, lines] = [found, [...found.keys()]];
    }
    const count = (...terms) => grouped(lines.filter((line) => this.passing(line, ...terms).length).length);
    this.drawFilters(count);
    const option = (each) => new Option(`${each} (${count(this.filter, each)})`, each);
    fill(find("#cause"), new Option("Any cause", ""), this.index.causes.map(option)).value = cause;
    const entries = lines.flatMap((line) => {
      const columns = this.passing(line, this.filter, cause);
      return columns.length ? [{ line, column: this.choose(line, columns, order) }] : [];
    });
    const tokens = (entry) => entry.line.outputs[entry.column].tokens;
    entries.sort((one, other) => order * (tokens(one) - tokens(other)));
    const noun = this.lines.some((line) => line.sample > 1) ? "sample" : "problem";
    find("#count").textContent = (entries.length < this.lines.length ? `${grouped(entries.length)} of ` : "") + counted(this.lines.length, noun);
    // A new order starts at its top. In the file's own, a gain shows best what changed.
    const kept = (order === this.order || column !== undefined) && entries.find(({ line }) => line === this.chosen);
    const gain = !order && entries.slice(0, PAGE).find(({ line }) => this.passing(line, "Gained").length);
    const entry = kept || gain || entries[0];
    Object.assign(this, { order, chosen: entry?.line });
    fill(find("#problems"), this.page(entries, 0));
    find("#problems").scrollTop = find("#problems [aria-current=true]")?.previousElementSibling?.offsetTop ?? 0;
    await this.show(entry?.line, column ?? this.rightColumn(entry));
    if (turn === this.turn) find("#thinking").ariaBusy = "false";
  }

  /** An output of the model on the left is in view already. */
  rightColumn(entry) {
    return !entry || entry.column === this.columns.before ? this.columns.after : entry.column;
  }

  drawFilters(count) {
    const hadFocus = find("#filters").contains(document.activeElement);
    const chip = (name) =>
      Object.assign(make("button", name, " ", make("small", count(name))), {
        ariaPressed: String(name === this.filter),
        onclick: () => Object.assign(this, { filter: name }).refresh(),
      });
    const names = Object.keys(FILTERS).filter((name) => this.names.length > 1 || !FLIPS.includes(name));
    fill(find("#filters"), names.map(chip));
    if (hadFocus) find("#filters [aria-pressed=true]").focus();
  }

  page(entries, start) {
    const rest = entries.length - start - PAGE;
    const more = make("button.more", `Show more (${grouped(rest)} left)`);
    more.onclick = () => {
      const next = this.page(entries, start + PAGE);
      more.replaceWith(...next);
      next[0].focus();
    };
    return [...entries.slice(start, start + PAGE).map((entry) => this.button(entry)), ...(rest > 0 ? [more] : [])];
  }

  button(entry) {
    const { line } = entry;
    const outputs = [this.columns.before, this.rightColumn(entry)].map((column) => line.outputs[column]).filter(Boolean);
    const sides = outputs.map(({ state, tokens }) => {
      const sign = { right: "✓", wrong: "✗" }[stateClass(state)] ?? "–";
      return Object.assign(make(`span.${stateClass(state)}`, make("b", sign), grouped(tokens)), { title: state });
    });
    const outcome = make("small", sides[0], sides[1] && ["→", sides[1]], "tokens");
    const button = make("button.entry", make("span.preview", line.preview || outputs[0].id), outcome);
    button.ariaCurrent = String(line === this.chosen);
    button.onclick = () => {
      for (const each of findAll("#problems .entry")) each.ariaCurrent = String(each === button);
      this.show(line, this.rightColumn(entry));
    };
    return button;
  }

  async show(line, after) {
    const columns = { ...this.columns, after };
    this.chosen = line;
    for (const [side, column] of Object.entries(columns)) {
      find(`#${side} select`).selectedIndex = column;
      fill(find(`#${side} .model span`), this.names[column]);
    }
    if (!line) {
      for (const each of findAll("#problem .output, #problem .outcome")) fill(each);
      fill(find("#question"), make("p", "No problem matches."));
      return;
    }
    if (this.chunk?.number !== line.chunk) {
      const parts = Promise.all([unpack(`text-${line.chunk}`), unpack(`math-${line.chunk}`)]);
      this.chunk = { number: line.chunk, parts };
    }
    const [problems, math] = await this.chunk.parts;
    if (line !== this.chosen) return;
    drawProblem(line, problems[line.slot], math, columns);
    if (this.filter === "Loops" || find("#cause").value === "loop") jumpToFolds();
    highlight(this.words, find("#problem"));
  }
}
