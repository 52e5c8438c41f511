// Draws the frames of scene.py. No script here has imports: a widget, or the landing page's
// playground, concatenates those that it needs.

function appendElement(tag, parent, attributes = {}) {
  const inSvg = tag === "svg" || parent instanceof SVGElement;
  const node = inSvg
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  parent.append(node);
  return node;
}

// The overlay is 100 units wide, so that text has one size in every panel.
function drawShapes(svg, shapes, map, margin, aspect) {
  svg.setAttribute("viewBox", `-50 ${-50 / aspect} 100 ${100 / aspect}`);
  const unit = 50 / (1 + margin);
  for (const shape of shapes) {
    const toViewBox = (point) => {
      const [x, y] = shape.moves ? map(...point) : point;
      return [(x * unit).toFixed(2), ((y * unit) / aspect).toFixed(2)];
    };
    if (shape.lines) {
      const end = shape.closed ? "Z" : "h0"; // h0 gives a lone point a length, and so a dot
      appendElement("path", svg, {
        d: shape.lines.map((points) => `M${points.map(toViewBox).join("L")}${end}`).join(""),
        stroke: shape.colour,
        "stroke-width": shape.width,
        "stroke-dasharray": shape.dashed ? "4 4" : "none",
        fill: shape.colour,
        "fill-opacity": shape.fill,
      });
    } else {
      const [x, y] = toViewBox(shape.at);
      appendElement("text", svg, { x, y, fill: shape.colour, class: "stn-label" }).append(shape.text);
    }
  }
}

const argmax = (probabilities) => probabilities.indexOf(Math.max(...probabilities));
const formatPrediction = (probabilities) =>
  `${argmax(probabilities)} (${Math.round(100 * Math.max(...probabilities))}%)`;

function drawBars(svg, probabilities) {
  svg.setAttribute("viewBox", "0 0 100 100");
  const pitch = 96 / probabilities.length;
  probabilities.forEach((p, i) => {
    const [x, height] = [2 + i * pitch, 0.5 + 72 * p];
    const className = i === argmax(probabilities) ? "stn-best" : "stn-bar";
    appendElement("rect", svg, {
      x: x + 0.1 * pitch,
      y: 88 - height,
      width: 0.8 * pitch,
      height,
      class: className,
    });
    if (probabilities.length <= 10 || i % 2 === 0) {
      appendElement("text", svg, { x: x + pitch / 2, y: 94 }).append(i);
    }
  });
  appendElement("text", svg, { x: 50, y: 8 }).append(`class ${formatPrediction(probabilities)}`);
}

const getAspectRatio = ({ source }) => (source ? source.width / source.height : 1);

// Panels hold a `source` canvas and `shapes`, or `bars`. One may have a `map` of its own.
// Their DOM elements are created once.
function drawPanels(row, panels, map) {
  row.dataset.count = panels.length;
  panels.forEach((panel, i) => {
    if (!row.children[i]) {
      const container = appendElement("div", row, { class: "stn-panel" });
      const box = appendElement("div", container, { class: "stn-box", role: "img" });
      appendElement("canvas", box, { width: 0, height: 0 });
      appendElement("svg", box);
      appendElement("div", container, { class: "stn-title", "aria-hidden": true });
    }
    const [box, title] = row.children[i].children;
    const [canvas, svg] = box.children;
    const aspect = getAspectRatio(panel);
    title.textContent = panel.title;
    box.ariaLabel = panel.bars ? `${panel.title}: ${formatPrediction(panel.bars)}` : panel.title;
    row.children[i].style.setProperty("--aspect", aspect);
    svg.replaceChildren();
    if (panel.source) paintImage(canvas, panel, panel.map ?? map);
    else canvas.width = 0;
    if (panel.bars) drawBars(svg, panel.bars);
    else drawShapes(svg, panel.shapes ?? [], map, panel.margin ?? 0, aspect);
  });
}

function unpackPanel(panel, scene, getSprite) {
  const shapes = panel.shapes?.map((index) => scene.shapes[index]);
  const [source, behind] = [panel.image, panel.behind].map((rectangle) => rectangle && getSprite(rectangle));
  return { ...panel, shapes, source, behind };
}

const formatNumber = (value, decimals = 2) =>
  value
    .toFixed(decimals)
    .replace(/^-(?=[0.]+$)/, "")
    .replace("-", "−");

function drawMatrix(container, name, rows) {
  container.replaceChildren(`${name} =`);
  const grid = appendElement("span", container, { class: "stn-entries" });
  grid.style.gridTemplateColumns = `repeat(${rows[0].length}, 3.5em)`;
  for (const value of rows.flat()) {
    appendElement("span", grid).append(Number.isFinite(value) ? formatNumber(value) : "?");
  }
}
