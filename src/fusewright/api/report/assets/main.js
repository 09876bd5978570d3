
// The heading, and what ties the views together: which is open, the selected step, and the search.

const VIEWS = { Graph: graphView, Steps: stepsView, "Not fused": refusalsView, Copies: copiesView, Memory: memoryView };
const view = document.getElementById("view");
const search = document.getElementById("search");
let selected = null;

function showHeading() {
  const count = (...kinds) => steps.filter((step) => kinds.includes(step.kind)).length;
  const limits = profile?.limits;
  const conditions = [
    report.target,
    profile ? (profile.runs > 1 ? `medians of ${profile.runs} runs` : "one run") : "not timed; --profile measures each step",
    limits && `at best ${amount(limits.bytes_per_second)}B/s and ${amount(limits.flops_per_second)}FLOP/s here`,
    profile && !limits && "the simulator's times say nothing of a GPU's",
  ];
  document.getElementById("conditions").append(conditions.filter(Boolean).join(" · "));
  const totals = [
    profile && ["time", duration(profile.seconds)],
    ["kernels", count("kernel")],
    count("library", "host") && ["calls", count("library", "host")],
    ["copies", count("copy")],
    ["refused fusions", report.refusals.length],
    ["temporaries", bytes(report.temporary_bytes)],
  ];
  document.getElementById("totals").append(...figures(totals));
  const segment = (step) =>
    h("div", { class: heat(step), style: `flex:${1000 * share(step)}`, "data-step": step.number, title: `${step.name}: ${percent(share(step))}` });
  document.getElementById("strip").append(...steps.filter((step) => share(step) > 1e-4).map(segment));
}

function openView(name) {
  fillTabs(document.getElementById("views"), Object.keys(VIEWS), name, openView);
  view.replaceChildren(VIEWS[name]());
  view.scrollTo(0, 0);
  markMatches();
  markSelected("center");
}

function markSelected(alignment) {
  for (const element of document.querySelectorAll(".selected")) element.classList.remove("selected");
  const related = ["step", "from", "to"].map((role) => `[data-${role}="${selected}"]`).join();
  for (const element of document.querySelectorAll(related)) element.classList.add("selected");
  view.querySelector(".node.selected")?.scrollIntoView({ block: alignment, inline: alignment });
}

function select(number, alignment = "nearest") {
  selected = number;
  showDetails(steps[number]);
  markSelected(alignment);
}

function searchedText(step) {
  const words = step.ops.map((op) => [op.name, op.opcode, op.op_name, op.source && [place(op.source), op.source.text]]);
  return [`#${step.number}`, step.name, step.schedule, words].flat(Infinity).join("\n").toLowerCase();
}

const searched = steps.map(searchedText);

function markMatches() {
  const query = search.value.trim().toLowerCase();
  const matches = searched.map((text) => text.includes(query));
  for (const element of view.querySelectorAll("[data-step], [data-concerns]")) {
    const numbers = (element.dataset.step ?? element.dataset.concerns).split(" ");
    element.classList.toggle("unmatched", query !== "" && !numbers.some((number) => matches[number]));
  }
  return matches;
}

document.addEventListener("click", (event) => {
  const target = event.target.closest("[data-step]");
  if (target) select(Number(target.dataset.step), target.matches(".node") ? "nearest" : "center");
});
search.addEventListener("input", markMatches);
search.addEventListener("keydown", (event) => {
  if (event.key !== "Enter") return;
  const matches = markMatches();
  const next = matches.indexOf(true, selected + 1);
  if (matches.includes(true)) select(next < 0 ? matches.indexOf(true) : next, "center");
});

showHeading();
openView("Graph");
if (steps.length) select(Math.max(0, times.indexOf(longestTime)), "center");
