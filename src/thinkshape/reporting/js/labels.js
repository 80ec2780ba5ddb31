// Plotly lets labels overlap, and variants often land on nearly the same spot.

const LABEL_SIZE = 12;
const LABEL_ROWS = [0, -1, 1, -2, 2, -3, 3, -4, 4, -5, 5];

/** For each spot, the nearest free offset in pixels. One with no room has none. */
function placeLabels(spots, arrows, width, height) {
  const ruler = document.createElement("canvas").getContext("2d");
  ruler.font = `bold ${LABEL_SIZE}px ${getComputedStyle(document.body).fontFamily}`;
  const taken = spots.map(({ x, y }) => ({ left: x - 8, right: x + 8, y }));
  for (const [from, to] of arrows) {
    for (let share = 0.1; share < 1; share += 0.1) {
      const [x, y] = ["x", "y"].map((way) => from[way] + share * (to[way] - from[way]));
      taken.push({ left: x - 1, right: x + 1, y });
    }
  }
  const isFree = ({ left, right, y }) =>
    left >= 0 && right <= width && y >= 6 && y <= height - 8 &&
    taken.every((box) => box.right <= left || box.left >= right || Math.abs(box.y - y) >= 16);
  return spots.map(({ text, x, y }) => {
    const length = ruler.measureText(text).width;
    for (const row of LABEL_ROWS) {
      for (const dx of row ? [20, -20] : [10, -10]) {
        const left = dx > 0 ? x + dx : x + dx - length;
        const box = { left, right: left + length, y: y + row * 17 };
        if (isFree(box) && taken.push(box)) return { dx, dy: row * 17, isFar: row !== 0 };
      }
    }
    return null;
  });
}
