
// The views beside the graph: the steps, the refused fusions, the copies and the memory.

// A column is a title, a row's cell, and, if it is numeric, the number to sort by.
function sortableTable(columns, items, rowAttributes, firstOrder) {
  const side = (column) => ({ class: column[2] && "right" });
  const rows = new Map(
    items.map((item) => [item, h("tr", rowAttributes(item), columns.map((column) => h("td", side(column), column[1](item))))]),
  );
  const body = h("tbody");
  const sortBy = (key) => {
    for (const item of [...items].sort((a, b) => key(b) - key(a))) body.append(rows.get(item));
  };
  sortBy(firstOrder);
  const title = ([name, , key]) => (key ? h("button", { title: "Sort", click: () => sortBy(key) }, name) : name);
  return h("table", {}, h("thead", {}, h("tr", {}, columns.map((column) => h("th", side(column), title(column))))), body);
}

function stepsView() {
  const measured = [
    ["time", (step) => duration(step.timing.seconds), share],
    ["calls", (step) => step.timing.calls.toLocaleString("en"), (step) => step.timing.calls],
    ["of bandwidth", (step) => percent(step.timing.of_bandwidth), (step) => step.timing.of_bandwidth],
    ["of peak", (step) => percent(step.timing.of_peak), (step) => step.timing.of_peak],
  ];
  const columns = [
    ["#", (step) => step.number, (step) => -step.number],
    ["step", (step) => stepLink(step.number, step.name)],
    [profile ? "share" : "guessed share", (step) => h("span", { class: `chip ${heat(step)}` }, percent(share(step))), share],
    ...(profile ? measured : []),
    ["bytes", (step) => bytes(moved(step)), moved],
    ["FLOPs", flops, (step) => step.flops],
  ];
  return sortableTable(columns, steps, (step) => ({ "data-step": step.number }), share);
}

const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;
const sourceNote = (source) => source && h("span", { class: "dim", title: source.file }, ` ${place(source)}`);

// An entry has a reason, a size, what to show, and the steps that it concerns.
function reasonCards(entries) {
  const groups = groupBy([...entries].sort((a, b) => b.size - a.size), (entry) => entry.reason.cause);
  const line = ({ shown, size, concerns }) =>
    h("li", { "data-concerns": concerns.join(" ") }, h("span", {}, shown), h("span", { class: "dim" }, bytes(size)));
  return [...groups].map(([cause, group]) =>
    h(
      "div",
      { class: "reason" },
      h("b", {}, sentence(cause)),
      h("ul", {}, group.map(line)),
      h("p", { class: "dim" }, group[0].reason.advice),
    ),
  );
}

function refusalEntry({ writer, reader, other, reason, bytes: size }) {
  const end = ({ step, op, source }) => [step === null ? op : stepLink(step, `${op} in #${step}`), sourceNote(source)];
  const shown = [end(writer), " → ", end(reader), other && ["; see ", end(other)]];
  return { reason, size, shown, concerns: [writer.step, reader.step] };
}

function copyEntry(step) {
  const purpose = step.ops.map((op) => [`, for ${op.name}`, sourceNote(op.source)]);
  const shown = [stepLink(step.number, step.name), purpose];
  return { reason: step.reason, size: step.bytes_written, shown, concerns: [step.number] };
}

function reasonsView(entries, otherwise) {
  return entries.length ? h("div", { class: "padded" }, reasonCards(entries)) : h("p", { class: "empty" }, otherwise);
}

const refusalsView = () => reasonsView(report.refusals.map(refusalEntry), "No fusion was refused.");
const copiesView = () => reasonsView(steps.filter((step) => step.kind === "copy").map(copyEntry), "Nothing is copied.");

function arenaChart(temporaries) {
  const top = most(temporaries, (buffer) => buffer.offset + buffer.bytes);
  const block = ({ name, type, bytes: size, offset, first_step: first, last_step: last }) => {
    const across = `left:${(100 * first) / steps.length}%;width:${(100 * (last - first + 1)) / steps.length}%`;
    const style = `${across};bottom:${(100 * offset) / top}%;height:${(100 * size) / top}%`;
    return h("div", { style, "data-step": first, title: `${name}: ${type}, ${bytes(size)}` }, size > top / 16 && name);
  };
  return [
    h("h3", {}, "The arena"),
    h("div", { class: "arena" }, temporaries.map(block)),
    h("p", { class: "dim caption" }, `Steps run from left to right, and addresses from 0 up to ${bytes(top)}.`),
  ];
}

function memoryView() {
  const { memory } = report;
  const totals = figures([
    ["arguments", bytes(memory.argument_bytes)],
    ["results", bytes(memory.result_bytes)],
    memory.donated_bytes && ["of those, donated", bytes(memory.donated_bytes)],
    ["constants", bytes(memory.constant_bytes)],
    ["temporaries", bytes(report.temporary_bytes)],
    memory.scratch_bytes && ["of those, scratch", bytes(memory.scratch_bytes)],
  ]);
  const size = (buffer) => buffer.bytes;
  const columns = [
    ["temporary", (buffer) => buffer.name],
    ["type", (buffer) => h("code", {}, buffer.type)],
    ["bytes", (buffer) => bytes(buffer.bytes), size],
    ["offset", (buffer) => buffer.offset.toLocaleString("en"), (buffer) => -buffer.offset],
    ["needed", (buffer) => `#${buffer.first_step} to #${buffer.last_step}`, (buffer) => -buffer.first_step],
  ];
  const plan = memory.temporaries.length > 0 && [
    arenaChart(memory.temporaries),
    sortableTable(columns, memory.temporaries, (buffer) => ({ "data-step": buffer.first_step }), size),
  ];
  return h("div", { class: "padded" }, h("h3", {}, "In all"), h("dl", { class: "figures" }, totals), plan);
}
