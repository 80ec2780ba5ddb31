// Starts the page, once all its scripts are read.

async function start() {
  const plotly = loadLibrary("plotly");
  const [figures, index] = await Promise.all([unpack("figures"), unpack("index"), loadLibrary("dagre")]);
  const browser = index.benchmarks.length ? new TraceBrowser(index) : null;
  const redraw = () => plotly.then(() => drawCharts(figures));
  const tabs = findAll("#benchmarks button");
  tabs.forEach((tab, place) => {
    tab.onclick = () => {
      for (const each of tabs) each.ariaPressed = String(each === tab);
      showOnly("benchmark", place);
      redraw();
      browser.open(place);
    };
  });
  // After Back, a browser may restore the picker, and sends no change.
  const showAttended = () => {
    showOnly("problem", find("#attended")?.selectedIndex);
    return redraw();
  };
  find("#attended")?.addEventListener("change", showAttended);
  addEventListener("pageshow", () => setTimeout(showAttended));
  for (const link of findAll("[data-costly]")) link.onclick = () => browser.reveal(...JSON.parse(link.dataset.costly));
  find("#copy")?.addEventListener("click", copyRecipe);
  if (figures.data) offerExamples(figures.data);
  await Promise.all([showAttended(), browser?.open(0)]);
  addEventListener("resize", redraw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
  document.body.ariaBusy = "false";
}

/** A page that is served over plain HTTP has no clipboard, so the text is left selected. */
async function copyRecipe({ target }) {
  try {
    await navigator.clipboard.writeText(find(".yaml").textContent);
    target.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(find(".yaml"));
    target.textContent = document.execCommand("copy") ? "Copied" : "Selected: now copy it";
  }
}

addEventListener("DOMContentLoaded", () =>
  start().catch((error) => {
    fill(find("#failure"), `The charts and traces could not be drawn, perhaps as this browser is old: ${error}`).hidden = false;
    throw error;
  }),
);
