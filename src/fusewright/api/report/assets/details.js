
// The panel about one step.

const MOST_COLOURED = 200000; // characters; more would make the click slow
const KINDS = { kernel: "kernel", library: "library call", host: "host call", copy: "copy" };

// The groups are what is dimmed, an operation, and a number.
const NUMBER = /(?<![\w.%$-])(-?\d[\d.]*(?:e[-+]?\d+)?)\b/.source;
const SYNTAX = {
  hlo: `(, metadata=.*)|([a-z-]+(?=\\())|${NUMBER}`,
  loops: `(:[a-z]+\\d*\\b)|((?<=^ +)(?:lanes|tasks|groups|threads|for|repeat|if|barrier|local|shared|leave)\\b|(?<== )[a-z_]\\w*(?=[. ]))|${NUMBER}`,
  code: `(^\\s*\\.\\w+\\s.*|//.*|; .*)|((?<=^\\t)[a-z][\\w.]*|\\bOp[A-Z]\\w+)|${NUMBER}`,
};

function coloured(text, syntax) {
  if (text.length > MOST_COLOURED) return text;
  const parts = [];
  let end = 0;
  for (const found of text.matchAll(new RegExp(syntax, "gm"))) {
    const kind = found[1] ? "dim" : found[2] ? "word" : "number";
    parts.push(text.slice(end, found.index), h("span", { class: kind }, found[0]));
    end = found.index + found[0].length;
  }
  return [parts, text.slice(end)];
}

function listingPane(step, kind) {
  const text = texts[listings[step.number][kind]];
  if (text) return h("pre", {}, coloured(text, SYNTAX[kind]));
  return h("p", { class: "empty" }, `This ${KINDS[step.kind]} has none of its own.`);
}

function opRow(op) {
  const origin = [op.op_name, op.library_source && `${op.library_source.file}:${op.library_source.line}`];
  return h(
    "tr",
    { title: origin.filter(Boolean).join("\n") || null },
    h("td", {}, op.placement === "inline" ? op.opcode : h("b", {}, op.opcode)),
    h("td", { class: "dim" }, op.name),
    h("td", {}, h("code", {}, op.shape)),
    h("td", { class: "dim", title: op.reason ? `Not inline, because ${op.reason}.` : null }, op.placement),
  );
}

function opsPane(step) {
  const byLine = [...groupBy(step.ops, (op) => op.source && `${op.source.file}:${op.source.line}`)];
  const heading = (where, source) =>
    source
      ? h("p", { class: "source", title: where }, h("b", {}, place(source)), h("code", {}, source.text))
      : h("p", { class: "source dim" }, "With no source line");
  const widths = () => h("colgroup", {}, [24, 34, 29, 13].map((width) => h("col", { style: `width:${width}%` })));
  const tables = byLine.map(([where, ops]) => [
    heading(where, ops[0].source),
    h("table", { class: "ops" }, widths(), ops.map(opRow)),
  ]);
  return h("div", { class: "padded" }, step.reason ? reasonCards([copyEntry(step)]) : tables);
}

function refusalsPane(step) {
  const own = report.refusals.filter(({ writer, reader }) => writer.step === step.number || reader.step === step.number);
  return reasonsView(own.map(refusalEntry), "No fusion with this step was refused.");
}

const PANES = {
  Ops: opsPane,
  "Not fused": refusalsPane,
  HLO: (step) => listingPane(step, "hlo"),
  Loops: (step) => listingPane(step, "loops"),
  "Machine code": (step) => listingPane(step, "code"),
};
let openPane = "Ops";

function summary(step) {
  const { timing } = step;
  const measured = timing
    ? [
        ["time", duration(timing.seconds)],
        ["of the program", percent(timing.share)],
        timing.of_bandwidth !== null && ["of bandwidth", percent(timing.of_bandwidth)],
        timing.of_peak !== null && ["of peak FLOPs", percent(timing.of_peak)],
      ]
    : [];
  const counts = [
    ["reads", bytes(step.bytes_read)],
    ["writes", bytes(step.bytes_written)],
    ["FLOPs", flops(step)],
    step.transcendentals && ["transcendentals", amount(step.transcendentals)],
  ];
  return h(
    "div",
    { class: "summary" },
    h("h2", {}, h("span", { class: "dim" }, `#${step.number} `), step.name),
    h("p", { class: "dim" }, `${KINDS[step.kind]} · ${step.schedule}`, timing && ` · ${counted(timing.calls, "call")}`),
    h("dl", { class: "figures" }, figures([...measured, ...counts])),
  );
}

function showDetails(step) {
  const tabs = h("nav", { role: "tablist", "aria-label": "About the step" });
  const pane = h("div", { id: "pane", role: "tabpanel" });
  const open = (name) => {
    openPane = name;
    fillTabs(tabs, Object.keys(PANES), name, open);
    pane.replaceChildren(PANES[name](step));
    pane.scrollTo(0, 0);
  };
  document.getElementById("details").replaceChildren(summary(step), h("div", { class: "bar" }, tabs), pane);
  open(openPane);
}
