// A scatter plot of words, oriented like `tercet words plot`, with labels that overlap neither each other nor a point.

// All lengths are in CSS pixels.
const MARGIN = 32;
const POINT_RADIUS = 4;
const LABEL_GAP = 2;
const GRID_STEP = 4; // between the candidate positions of a label
const MIN_LEADER_LENGTH = 12;
const MIN_HEIGHT = 340;
const MAX_LABEL_FRACTION = 0.45; // of the width

function appendSvgElement(parent, tag, attributes, ...children) {
  const element = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** Fill the visible `svg` with `points` of {word, x, y}, in which y increases upward. */
export function renderMap(svg, points, queryWords, width) {
  svg.replaceChildren();
  const leaders = appendSvgElement(svg, "g", {});
  const markers = points.map(({ word }) =>
    createMarker(svg, word, queryWords.includes(word), width * MAX_LABEL_FRACTION),
  );
  let [height, centres, boxes] = [Math.max(MIN_HEIGHT, Math.round(0.75 * width)), null, null];
  for (; ; height += 2 * MARGIN) {
    const scaleX = createScale(
      points.map(({ x }) => x),
      MARGIN,
      width - MARGIN,
    );
    const scaleY = createScale(
      points.map(({ y }) => y),
      height - MARGIN,
      MARGIN,
    );
    centres = points.map(({ x, y }) => ({ x: scaleX(x), y: scaleY(y) }));
    if (
      (boxes = layOutLabels(
        centres,
        markers.map(({ bounds }) => bounds),
        width,
        height,
      ))
    )
      break;
  }
  svg.setAttribute("height", height);
  markers.forEach(({ group, label, bounds }, index) => {
    const [centre, box] = [centres[index], boxes[index]];
    appendSvgElement(group, "circle", { cx: centre.x, cy: centre.y, r: POINT_RADIUS });
    label.setAttribute("x", box.x - bounds.x);
    label.setAttribute("y", box.y - bounds.y);
    const end = findNearestPoint(box, centre);
    if (measureDistance(end, centre) > MIN_LEADER_LENGTH) {
      appendSvgElement(leaders, "line", { x1: centre.x, y1: centre.y, x2: end.x, y2: end.y });
    }
  });
}

function createMarker(svg, word, isQuery, maxWidth) {
  const group = appendSvgElement(svg, "g", { class: isQuery ? "marker query" : "marker" });
  appendSvgElement(group, "title", {}, word);
  const label = appendSvgElement(group, "text", {}, word);
  for (
    const characters = [...word].slice(0, 80);
    label.getBBox().width > maxWidth && characters.length > 1;
    characters.pop()
  ) {
    label.textContent = `${characters.join("")}…`;
  }
  return { group, label, bounds: label.getBBox() };
}

function createScale(values, start, end) {
  const [minimum, maximum] = [Math.min(...values), Math.max(...values)];
  const isConstant = maximum - minimum < 1e-6;
  return (value) => start + (end - start) * (isConstant ? 0.5 : (value - minimum) / (maximum - minimum));
}

const measureDistance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);
const clampValue = (value, start, length) => Math.min(Math.max(value, start), start + length);
const findNearestPoint = (box, { x, y }) => ({
  x: clampValue(x, box.x, box.width),
  y: clampValue(y, box.y, box.height),
});

function isOverlapping(a, b) {
  const hasGap = (axis, size) => a[axis] >= b[axis] + b[size] + LABEL_GAP || b[axis] >= a[axis] + a[size] + LABEL_GAP;
  return !hasGap("x", "width") && !hasGap("y", "height");
}

/** Return, in order, the free box of each of `sizes` that is nearest to its centre, or null if one does not fit. */
function layOutLabels(centres, sizes, width, height) {
  const diameter = 2 * POINT_RADIUS;
  const obstacles = centres.map(({ x, y }) => ({
    x: x - POINT_RADIUS,
    y: y - POINT_RADIUS,
    width: diameter,
    height: diameter,
  }));
  for (const [index, centre] of centres.entries()) {
    let [bestBox, bestCost] = [null, Infinity];
    const size = { width: sizes[index].width, height: sizes[index].height };
    for (let y = LABEL_GAP; y + size.height + LABEL_GAP <= height; y += GRID_STEP) {
      for (
        let x = LABEL_GAP;
        x + size.width + LABEL_GAP <= Math.max(width, size.width + 2 * LABEL_GAP);
        x += GRID_STEP
      ) {
        const box = { x, y, width: size.width, height: size.height };
        const middle = { x: x + size.width / 2, y: y + size.height / 2 };
        const cost = measureDistance(findNearestPoint(box, centre), centre) + 0.2 * measureDistance(middle, centre);
        if (cost < bestCost && !obstacles.some((obstacle) => isOverlapping(box, obstacle)))
          [bestBox, bestCost] = [box, cost];
      }
    }
    if (!bestBox) return null;
    obstacles.push(bestBox);
  }
  return obstacles.slice(centres.length);
}
