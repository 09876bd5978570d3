
// The graph: a button for each step, over one SVG of the edges.

function boxStyle({ x, y, width, height }) {
  return `left:${x}px;top:${y}px;width:${width}px;height:${height}px`;
}

const MOST_FAR_EDGES = 24; // with more, only those of the selected step are shown
const HEAVY_OPS = ["while", "convolution", "dot", "sort", "scatter", "reduce-window", "gather", "reduce"];
const LAYOUT_OPS = new Set(["broadcast", "reshape", "transpose", "slice", "convert", "constant", "iota"]);

// The ops that say most about a kernel come first.
function gist(step) {
  if (step.kind === "copy") return `${bytes(step.bytes_written)}, ${step.name.replace("copy of ", "")}`;
  if (step.kind !== "kernel") return step.schedule;
  const weight = ({ opcode }) => (HEAVY_OPS.includes(opcode) ? HEAVY_OPS.indexOf(opcode) : 10 + LAYOUT_OPS.has(opcode));
  return [...new Set([...step.ops].sort((a, b) => weight(a) - weight(b)).map((op) => op.opcode))].join(" · ");
}

function drawNode(node) {
  const { step } = node;
  return h(
    "button",
    { class: `node ${step.kind} ${heat(step)}`, style: boxStyle(node), "data-step": step.number, title: `#${step.number} ${step.name}` },
    h("b", {}, step.kind === "copy" ? "copy" : step.name),
    h("span", {}, profile ? duration(step.timing.seconds) : `~${percent(share(step))}`),
    h("small", {}, `#${step.number} ${gist(step)}`),
  );
}

function drawFrame(frame) {
  const { name, kind, trips, source } = frame.scope;
  const what = kind === "case" ? "" : trips === null ? ", a loop" : `, ${counted(trips, "trip")}`;
  return h("div", { class: "scope", style: boxStyle(frame) }, h("span", {}, name, what, source && ` · ${place(source)}`));
}

// An edge that passes other rows leaves by the side, and keeps to it.
function drawEdge(from, to, middle) {
  const drop = to.y - from.y - from.height;
  const ends = { "data-from": from.step.number, "data-to": to.step.number };
  if (drop < NODE.height + 2 * GAP.down) {
    const [x1, x2, y] = [from.x + from.width / 2, to.x + to.width / 2, from.y + from.height];
    const landing = x2 + Math.max(-60, Math.min(60, (x1 - x2) / 5));
    return h("path", { ...ends, d: `M${x1} ${y}C${x1} ${y + drop * 0.6} ${landing} ${to.y - drop * 0.7} ${landing} ${to.y}` });
  }
  const lean = from.x + to.x + (from.width + to.width) / 2 - 2 * middle;
  const side = Math.abs(lean) > 1 ? Math.sign(lean) : from.step.number % 2 ? 1 : -1;
  const [x1, x2] = [from, to].map((box) => box.x + (side > 0 ? box.width : 0));
  const [y1, y2] = [from.y + from.height * 0.7, to.y + to.height * 0.3];
  const bow = side * (Math.max(side * x1, side * x2) + Math.min(58, 20 + drop / 9));
  return h("path", { ...ends, class: "far", d: `M${x1} ${y1}C${bow} ${y1 + 10} ${bow} ${y2 - 10} ${x2} ${y2}` });
}

function arrowhead(id) {
  const shape = { id, refX: 7, refY: 3.5, markerWidth: 7, markerHeight: 7, markerUnits: "userSpaceOnUse", orient: "auto" };
  return h("marker", shape, h("polygon", { points: "0,0 7,3.5 0,7" }));
}

function graphView() {
  if (!steps.length) return h("p", { class: "empty" }, "The program has nothing to compute.");
  const { root, nodes, frames } = layOut();
  const edges = nodes.flatMap((to) => to.step.inputs.map((input) => drawEdge(nodes[input], to, root.width / 2)));
  const isCrowded = edges.filter((edge) => edge.matches(".far")).length > MOST_FAR_EDGES;
  const canvas = h(
    "div",
    { class: isCrowded ? "canvas crowded" : "canvas", style: `width:${root.width}px;height:${root.height}px` },
    frames.map(drawFrame),
    h("svg", { width: root.width, height: root.height }, arrowhead("arrow"), arrowhead("selected-arrow"), edges),
    nodes.map(drawNode),
  );
  const scroll = h("div", { class: "scroll" }, canvas);
  let zoom = 1;
  const zoomTo = (wanted) => {
    const centre = (scroll.scrollTop + scroll.clientHeight / 2) / zoom;
    canvas.style.zoom = zoom = Math.max(0.05, Math.min(2, wanted));
    scroll.scrollTop = centre * zoom - scroll.clientHeight / 2;
  };
  const fit = () => zoomTo(Math.min(1, scroll.clientWidth / root.width, scroll.clientHeight / root.height));
  canvas.style.zoom = zoom = Math.max(0.6, Math.min(1, (document.getElementById("view").clientWidth - 16) / root.width));
  const legend = h(
    "div",
    { class: "legend" },
    "less",
    h("span", { class: "ramp" }, [0, 1, 2, 3, 4, 5].map((level) => h("i", { class: `heat${level}` }))),
    profile ? "more time" : "more time, guessed from bytes and FLOPs",
    h(
      "span",
      { class: "zoom" },
      h("button", { "aria-label": "Zoom out", click: () => zoomTo(zoom / 1.25) }, "−"),
      h("button", { "aria-label": "Zoom in", click: () => zoomTo(zoom * 1.25) }, "+"),
      h("button", { click: fit }, "Fit"),
    ),
  );
  return h("div", { class: "graph" }, scroll, legend);
}
