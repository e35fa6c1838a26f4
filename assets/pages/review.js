// The review page. Names come from users' files, so they are only ever set as text.
"use strict";

const SHELVES = ["all", "easy", "medium", "hard", "rejected"];
const $ = (id) => document.getElementById(id);
// `ids` keeps its order while decisions are made, so that crops do not move under the cursor.
const view = { products: [], label: null, shelf: "all", ids: [], page: 1, start: -1, at: 0, crops: new Map() };
let pending = Promise.resolve();
let counting;

async function ask(route, request = {}) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(request) };
  const response = await fetch(`/api/${route}`, options).catch(() => {
    throw new Error("Not saved: retailkit review is no longer running.");
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

// Actions run one after another, so that fast typing is never lost or applied to the wrong crop.
function act(action) {
  pending = pending.then(action).catch((error) => tell(error.message, true));
}

function tell(text, isError = false) {
  $("status").textContent = text;
  $("status").className = isError ? "error" : "";
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function loadSummary() {
  const summary = await ask("summary");
  view.products = summary.products;
  $("name").textContent = summary.name;
  const options = summary.products.map(({ label }) => new Option(label || "(unlabelled)", "", false, label === view.label));
  $("product").replaceChildren(new Option("All products"), ...options);
  $("labels").replaceChildren(...summary.products.map(({ label }) => new Option(label)));
  const shown = summary.products.filter(({ label }) => view.label === null || label === view.label);
  const count = (shelf) => shown.reduce((sum, row) => sum + (shelf === "all" ? row.easy + row.medium + row.hard : row[shelf]), 0);
  $("shelves").replaceChildren(...SHELVES.map((shelf) => element(
    "button",
    { ariaPressed: shelf === view.shelf, onclick: () => act(() => show(view.label, shelf)) },
    `${shelf} ${count(shelf).toLocaleString()}`,
  )));
  const [medium, hard] = summary.thresholds;
  $("totals").textContent = `${summary.reviewed.toLocaleString()} reviewed. Medium from ${medium} px, hard from ${hard}, at 348 px.`;
}

async function show(label, shelf) {
  Object.assign(view, { label, shelf, start: -1 }, await ask("order", { label, shelf }));
  await Promise.all([loadSummary(), moveTo(0)]);
  $("crops").focus();
}

async function moveTo(place) {
  view.at = Math.max(0, Math.min(place, view.ids.length - 1));
  const start = view.at - (view.at % view.page);
  if (start !== view.start) {
    const { crops } = await ask("crops", { ids: view.ids.slice(start, start + view.page) });
    Object.assign(view, { start, crops: new Map(crops.map((crop) => [crop.id, crop])) });
    $("crops").replaceChildren(...crops.map((crop, offset) => element(
      "figure",
      { role: "option", title: crop.file, onclick: () => act(() => moveTo(start + offset)) },
      element("img", { src: `/image/${crop.id}`, alt: crop.file }),
      element("figcaption", {}),
    )));
  }
  draw();
}

function current() {
  return view.crops.get(view.ids[view.at]);
}

function draw() {
  [...view.crops.values()].forEach((crop, offset) => {
    const figure = $("crops").children[offset];
    const verdict = crop.rejected ? "rejected" : `${crop.difficulty}${crop.reviewed ? " ✓" : ""}`;
    figure.className = crop.rejected ? "rejected" : "";
    figure.ariaSelected = crop === current();
    figure.lastChild.replaceChildren(element("b", { className: crop.rejected ? "" : crop.difficulty }, verdict), ` ${crop.label ?? ""}`);
    if (crop === current()) figure.scrollIntoView({ block: "nearest" });
  });
  const crop = current();
  $("large").hidden = !crop;
  if (crop) $("large").src = `/image/${crop.id}`;
  const matched = crop?.match ? `; labelled by matching, ${Math.round(100 * crop.match)}% sure` : "";
  $("about").textContent = crop
    ? `${(view.at + 1).toLocaleString()} of ${view.ids.length.toLocaleString()}: blur ${crop.blur_348.toFixed(1)} px${matched}\n${crop.file}`
    : "No crops here.";
}

function changed(crops) {
  for (const crop of crops) if (view.crops.has(crop.id)) view.crops.set(crop.id, crop);
  clearTimeout(counting);
  counting = setTimeout(() => act(loadSummary), 300);
}

async function decide(change) {
  const crop = current();
  if (!crop) return;
  changed((await ask("decide", { id: crop.id, hash: crop.hash, ...change })).crops);
  tell(view.at === view.ids.length - 1 ? "Saved. That was the last one here." : "Saved.");
  await moveTo(view.at + 1);
}

async function undo() {
  const { crops, undone } = await ask("undo");
  changed(crops);
  tell(undone ? `Undone: ${undone.file ?? "the thresholds"}` : "Nothing to undo.");
  if (undone?.thresholds) return show(view.label, view.shelf);
  const place = view.ids.indexOf(crops[0]?.id);
  await moveTo(place < 0 ? view.at : place);
}

async function recalibrate() {
  const { thresholds } = await ask("recalibrate");
  tell(`Medium now begins at ${thresholds[0]} px, and hard at ${thresholds[1]}.`);
  await show(view.label, view.shelf);
}

function stepProduct(step) {
  const labels = [null, ...view.products.map(({ label }) => label)];
  return show(labels.at((labels.indexOf(view.label) + step) % labels.length), view.shelf);
}

const columns = () => getComputedStyle($("crops")).gridTemplateColumns.split(" ").length;
const KEYS = {
  1: () => decide({ difficulty: "easy", rejected: false }),
  2: () => decide({ difficulty: "medium", rejected: false }),
  3: () => decide({ difficulty: "hard", rejected: false }),
  " ": () => decide({ difficulty: current()?.difficulty }),
  x: () => decide({ rejected: !current()?.rejected }),
  u: undo,
  n: () => stepProduct(1),
  p: () => stepProduct(-1),
  d: () => show(view.label, SHELVES[(SHELVES.indexOf(view.shelf) + 1) % SHELVES.length]),
  arrowleft: () => moveTo(view.at - 1),
  arrowright: () => moveTo(view.at + 1),
  arrowup: () => moveTo(view.at - columns()),
  arrowdown: () => moveTo(view.at + columns()),
  pageup: () => moveTo(view.at - view.page),
  pagedown: () => moveTo(view.at + view.page),
};

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  const forControl = event.target.matches("select") || (key === " " && event.target.matches("button"));
  if ($("relabel").open || forControl || event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === "l") {
    $("label").value = "";
    $("relabel").showModal();
  } else if (KEYS[key]) {
    act(KEYS[key]);
  } else {
    return;
  }
  event.preventDefault();
});

$("label").addEventListener("keydown", (event) => {
  const label = $("label").value.trim();
  if (event.key !== "Enter" || !label) return;
  event.preventDefault();
  $("relabel").close();
  act(() => decide({ label }));
});
$("product").onchange = () => {
  const label = view.products[$("product").selectedIndex - 1]?.label ?? null;
  act(() => show(label, view.shelf));
};
for (const [id, action] of Object.entries({ undo, recalibrate })) {
  $(id).onclick = () => {
    $("crops").focus();
    act(action);
  };
}
act(() => show(null, "all"));
