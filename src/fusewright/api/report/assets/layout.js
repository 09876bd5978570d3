
// Where the graph's boxes go. Each scope is laid out in rows, and is then one box of the scope around it.

const NODE = { width: 200, height: 48 };
const COPY = { width: 126, height: 40 };
const GAP = { across: 18, down: 28, margin: 16, label: 26 };
const ROW_WIDTH = 3 * (NODE.width + GAP.across);

function layOut() {
  const root = { children: [] };
  const frames = scopes.map((scope) => ({ scope, children: [], needs: new Set() }));
  const nodes = steps.map((step) => ({ step, ...(step.kind === "copy" ? COPY : NODE), needs: new Set() }));
  const attach = (box, scope) => {
    box.parent = scope === null ? root : frames[scope];
    if (box.parent !== root && !box.parent.parent) attach(box.parent, box.parent.scope.parent);
    box.parent.children.push(box);
  };
  for (const node of nodes) attach(node, node.step.scope);
  for (const node of nodes) for (const input of node.step.inputs) noteNeed(node, nodes[input]);
  arrange(root, GAP.margin);
  moveBy(root, 0, 0);
  return { root, nodes, frames: frames.filter((frame) => frame.parent) };
}

function lineage(box) {
  return box.parent ? [...lineage(box.parent), box] : [];
}

// An edge orders the two boxes that hold its ends in their innermost common scope.
function noteNeed(reader, writer) {
  const [readers, writers] = [lineage(reader), lineage(writer)];
  const depth = readers.findIndex((box, n) => box !== writers[n]);
  readers[depth].needs.add(writers[depth]);
}

// As early as its inputs allow, except that a box with no inputs waits for its first reader.
function ranked(boxes) {
  for (const box of boxes) box.rank = most([...box.needs], (need) => need.rank + 1);
  const firstRead = new Map();
  for (const box of boxes) {
    for (const need of box.needs) firstRead.set(need, Math.min(box.rank, firstRead.get(need) ?? Infinity));
  }
  for (const [box, rank] of firstRead) if (!box.needs.size) box.rank = rank - 1;
  return [...groupBy(boxes, (box) => box.rank)].sort(([a], [b]) => a - b).map(([, rank]) => rank);
}

function wrapped(rank) {
  const rows = [];
  let used = Infinity;
  for (const box of rank) {
    if (used + box.width > ROW_WIDTH) {
      rows.push([]);
      used = 0;
    }
    rows.at(-1).push(box);
    used += box.width + GAP.across;
  }
  return rows;
}

function arrange(frame, top) {
  for (const box of frame.children) if (box.children) arrange(box, GAP.label);
  const pull = (box) => sum([...box.needs], (need) => need.x + need.width / 2) / (box.needs.size || 1);
  let y = top;
  let widest = 0;
  for (const rank of ranked(frame.children)) {
    const pulls = new Map(rank.map((box) => [box, pull(box)]));
    for (const row of wrapped(rank.sort((a, b) => pulls.get(a) - pulls.get(b)))) {
      const width = sum(row, (box) => box.width + GAP.across) - GAP.across;
      let x = -width / 2;
      for (const box of row) {
        Object.assign(box, { x, y });
        x += box.width + GAP.across;
      }
      y += most(row, (box) => box.height) + GAP.down;
      widest = Math.max(widest, width);
    }
  }
  const room = frame.parent ? GAP.margin : 3 * GAP.margin; // the outermost has room for edges that go around
  Object.assign(frame, { width: widest + 2 * room, height: y - GAP.down + GAP.margin });
}

function moveBy(frame, x, y) {
  for (const box of frame.children) {
    box.x += x + frame.width / 2;
    box.y += y;
    if (box.children) moveBy(box, box.x, box.y);
  }
}
