"use strict";
// The report, and what every view uses. Text enters the page through `h` alone, as text nodes and attribute values.

const { report, listings, texts } = JSON.parse(document.getElementById("data").textContent);
const { steps, scopes, profile } = report;
const SVG_TAGS = new Set(["svg", "path", "marker", "polygon"]);

function h(tag, attributes = {}, ...children) {
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value != null) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
const most = (items, value) => items.reduce((best, item) => Math.max(best, value(item)), 0);

function groupBy(items, key) {
  const groups = new Map();
  for (const item of items) (groups.get(key(item)) ?? groups.set(key(item), []).get(key(item))).push(item);
  return groups;
}

function scaled(value, base, units) {
  let power = 0;
  while (power < units.length - 1 && value >= 999.5 * base ** power) power++;
  return `${+(value / base ** power).toPrecision(3)}${units[power]}`;
}

const bytes = (value) => scaled(value, 1024, [" B", " KiB", " MiB", " GiB", " TiB"]);
const amount = (value) => scaled(value, 1000, ["", " k", " M", " G", " T", " P"]);
const duration = (seconds) => scaled(seconds * 1e9, 1000, [" ns", " µs", " ms", " s"]);
const percent = (share) => (share == null ? "–" : `${(100 * share).toFixed(share < 0.0995 ? 1 : 0)}%`);
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const place = (source) => `${source.file.split(/[/\\]/).pop()}:${source.line}`;
const moved = (step) => step.bytes_read + step.bytes_written;
const flops = (step) => (step.is_exact ? amount(step.flops) : step.flops ? `${amount(step.flops)}+` : "?");

// Without a profile, a guess from the counts stands in for time. A loop of unknown length counts for one trip.
function guessedTime(step) {
  let time = Math.max(moved(step), step.flops / 8 + 2 * step.transcendentals);
  for (let scope = step.scope; scope !== null; scope = scopes[scope].parent) time *= scopes[scope].trips ?? 1;
  return time;
}

const times = steps.map((step) => (profile ? step.timing.seconds : guessedTime(step)));
const longestTime = most(times, Number) || 1;
const totalTime = sum(times, Number) || 1;
const share = (step) => times[step.number] / totalTime;
const heat = (step) => `heat${Math.round(5 * (times[step.number] / longestTime) ** 0.8)}`;

// A click on anything that has `data-step` selects that step.
const stepLink = (number, text) => h("button", { class: "link", "data-step": number }, text);

function figures(pairs) {
  return pairs.filter(Boolean).map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value)));
}

function fillTabs(list, names, current, choose) {
  list.replaceChildren(
    ...names.map((name) => h("button", { role: "tab", "aria-selected": name === current, click: () => choose(name) }, name)),
  );
}
