// The review page: its filters, the panel beside the crops, and the decisions.
import { $, ask, counted, cropAddress, element, packshotAddress, packshotImages, session } from "./review-api.js";
import { confirmWith, pickProduct, showFullSize } from "./review-dialogs.js";
import { Grid } from "./review-grid.js";

const SHELVES = ["all", "easy", "medium", "hard", "rejected"];
const NO_FILTERS = { show: "all", label: null, shelf: "all", take: null, camera: null };
const GUESS_KEYS = ["q", "w", "e"];
let filters = NO_FILTERS;
let products = new Map();
let pending = Promise.resolve();
let counting;

const productOf = (label) => products.get(label) ?? { label, name: label };
const nameOf = (label) => (label ? productOf(label).name : "(unlabelled)");
const grid = new Grid({
  nameOf,
  onClick: (place, event) => act(() => grid.moveTo(place, event.shiftKey ? "range" : event.ctrlKey || event.metaKey ? "toggle" : "only")),
  onOpen: () => act(ACTIONS.zoom),
  onError: (error) => tell(error.message, true),
});

// Actions run one after another, so that fast typing is never lost or applied to the wrong crop.
function act(action) {
  pending = pending.then(action).catch(async (error) => {
    tell(error.message, true);
    if (error.isConflict) await catchUp();
  }).then(drawPanel, (error) => tell(error.message, true));
}

function tell(text, isError = false) {
  Object.assign($("status"), { textContent: text, className: isError ? "error" : "" });
}

async function catchUp() {
  session.seen = (await ask("crops", { ids: [] })).revision;
  grid.update(grid.ids, []);
  await Promise.all([grid.load(), loadSummary()]);
}

function fillSelect(id, key, choices) {
  $(id).replaceChildren(...choices.map(([value, text]) => new Option(text, "", false, value === filters[key])));
  $(id).hidden = choices.length < 2;
  $(id).onchange = () => {
    const [value] = choices[$(id).selectedIndex];
    act(() => filterBy({ [key]: value }));
  };
}

async function loadSummary() {
  const summary = await ask("summary");
  products = new Map(summary.products.map((product) => [product.label, product]));
  $("name").textContent = summary.name;
  fillSelect("show", "show", Object.entries(summary.shows).map(([name, number]) => [name, `${name} (${number.toLocaleString()})`]));
  fillSelect("product", "label", [[null, "All products"], ...summary.products.map(({ label }) => [label, nameOf(label)])]);
  fillSelect("take", "take", [[null, "All takes"], ...summary.takes.map((take) => [take, take])]);
  fillSelect("camera", "camera", [[null, "All cameras"], ...summary.cameras.map((camera) => [camera, camera])]);
  const shown = summary.products.filter(({ label }) => filters.label === null || label === filters.label);
  const count = (shelf) => shown.reduce((sum, row) => sum + (shelf === "all" ? row.easy + row.medium + row.hard : row[shelf]), 0);
  const isNarrowed = filters.show !== "all" || filters.take !== null || filters.camera !== null;
  SHELVES.forEach((shelf, index) => {
    const button = $("shelves").children[index] ?? $("shelves").appendChild(element("button", { onclick: () => act(() => filterBy({ shelf })) }));
    Object.assign(button, { ariaPressed: shelf === filters.shelf, textContent: isNarrowed ? shelf : `${shelf} ${count(shelf).toLocaleString()}` });
  });
  const [medium, hard] = summary.thresholds;
  $("totals").textContent = `${summary.reviewed.toLocaleString()} reviewed. Medium from ${medium} px, hard from ${hard}, at 348 px.`;
}

async function filterBy(changes, remember = true) {
  filters = { ...filters, ...changes };
  const query = new URLSearchParams(Object.entries(filters).filter(([key, value]) => value !== NO_FILTERS[key]));
  if (remember) history.pushState(null, "", query.size ? `?${query}` : "/");
  const [{ ids, revision }] = await Promise.all([ask("order", filters), loadSummary()]);
  session.seen = revision;
  await grid.show(ids);
  $("crops").focus();
}

function filterByAddress() {
  const query = new URLSearchParams(location.search);
  return filterBy(Object.fromEntries(Object.entries(NO_FILTERS).map(([key, value]) => [key, query.get(key) ?? value])), false);
}

function drawPanel() {
  const crop = grid.current;
  for (const id of ["pair", "guesses", "actions", "reason"]) $(id).hidden = !crop;
  $("selected").textContent = `${counted(grid.selected.size, "crop")} selected`;
  $("track").hidden = !(crop?.track > 1);
  if (!crop) return void ($("about").textContent = "No crops here.");
  $("large").src = cropAddress("image", crop);
  $("label-name").textContent = nameOf(crop.label);
  const product = productOf(crop.label), isDuplicate = crop.original !== null;
  $("beside").hidden = !isDuplicate && !product.packshot;
  if (!$("beside").hidden) $("reference").src = isDuplicate ? `/image/${crop.original}` : packshotAddress(product);
  $("reference-name").textContent = isDuplicate ? "the image that it repeats" : "its packshot";
  const matched = crop.match ? `; labelled by matching, ${Math.round(100 * crop.match)}% sure` : "";
  $("about").textContent = `${(grid.at + 1).toLocaleString()} of ${grid.ids.length.toLocaleString()}: blur ${crop.blur_348.toFixed(1)} px${matched}\n${crop.file}`;
  $("reason").textContent = crop.suspect && !crop.reviewed ? `Suspect: ${crop.reason}.` : "";
  $("reject").textContent = crop.rejected ? "take back" : "reject";
  if ($("guesses").crop === crop) return;
  $("guesses").crop = crop;
  $("guesses").replaceChildren(...crop.guesses.map((label, index) => element(
    "button",
    { onclick: () => perform(() => guess(index)) },
    ...packshotImages(productOf(label)),
    element("span", {}, element("kbd", {}, GUESS_KEYS[index].toUpperCase()), ` ${nameOf(label)}`),
  )));
}

function changed({ ids, crops }) {
  grid.update(ids, crops);
  clearTimeout(counting);
  counting = setTimeout(() => loadSummary().catch(() => {}), 600);
}

async function decide(change) {
  const ids = [...grid.selected];
  if (!ids.length) return;
  const answer = await ask("change", { ids, ...change });
  if (change.new) await loadSummary();
  changed(answer);
  const isLast = ids.length === 1 && grid.at === grid.ids.length - 1;
  tell(ids.length > 1 ? `Saved ${counted(ids.length, "crop")}.` : isLast ? "Saved. That was the last one here." : "Saved.");
  await (ids.length > 1 ? grid.load() : grid.moveTo(grid.at + 1));
}

function guess(index) {
  const label = grid.current?.guesses[index];
  return label && decide({ label, new: true });
}

async function step(route, done) {
  const answer = await ask(route);
  changed(answer);
  tell(answer.count ? `${done}: ${answer.ids.length ? counted(answer.ids.length, "crop") : "the thresholds"}.` : `Nothing to ${route}.`);
  if (answer.count && !answer.ids.length) return catchUp();
  const ids = new Set(answer.ids), place = grid.ids.findIndex((id) => ids.has(id));
  if (place >= 0) grid.selected = new Set(grid.ids.filter((id) => ids.has(id)));
  await grid.moveTo(place < 0 ? grid.at : place, "keep");
}

async function recalibrate() {
  const { before, thresholds, moves } = await ask("recalibrate", { preview: true });
  const total = moves.reduce((sum, move) => sum + move.crops, 0);
  const lines = [
    `Medium would begin at ${thresholds[0]} px instead of ${before[0]}, and hard at ${thresholds[1]} instead of ${before[1]}.`,
    `${counted(total, "crop")} would move${total ? ":" : "."}`,
    ...moves.map((move) => `${move.crops.toLocaleString()} from ${move.from} to ${move.to}`),
  ];
  confirmWith(lines.join("\n"), "Recalibrate", () => act(async () => {
    await ask("recalibrate");
    tell(`Recalibrated: ${counted(total, "crop")} moved.`);
    await filterBy({}, false);
  }));
}

function stepProduct(by) {
  const labels = [null, ...products.keys()];
  return filterBy({ label: labels.at((labels.indexOf(filters.label) + by) % labels.length) });
}

function select(ids) {
  grid.selected = new Set(ids);
  grid.draw();
}

const ACTIONS = {
  ...Object.fromEntries(["easy", "medium", "hard"].map((difficulty) => [difficulty, () => decide({ difficulty, rejected: false })])),
  confirm: () => decide({ confirm: true }),
  reject: () => decide({ rejected: !grid.current?.rejected }),
  pick: () => pickProduct([...products.values()].filter(({ label }) => label), (change) => act(() => decide(change))),
  zoom: () => grid.current && showFullSize(grid.current),
  undo: () => step("undo", "Undone"),
  redo: () => step("redo", "Redone"),
  recalibrate,
  help: () => $("keys").showModal(),
  selectAll: () => select(grid.ids),
  selectTrack: async () => grid.current && select((await ask("track", { id: grid.current.id })).ids),
};
const KEYS = {
  1: ACTIONS.easy, 2: ACTIONS.medium, 3: ACTIONS.hard, " ": ACTIONS.confirm, x: ACTIONS.reject, l: ACTIONS.pick,
  z: ACTIONS.zoom, u: ACTIONS.undo, t: ACTIONS.selectTrack, "?": ACTIONS.help,
  ...Object.fromEntries(GUESS_KEYS.map((key, index) => [key, () => guess(index)])),
  n: () => stepProduct(1),
  p: () => stepProduct(-1),
  d: () => filterBy({ shelf: SHELVES[(SHELVES.indexOf(filters.shelf) + 1) % SHELVES.length] }),
  escape: () => grid.moveTo(grid.at),
};
const MOVES = {
  arrowleft: () => -1, arrowright: () => 1, arrowup: () => -grid.columns, arrowdown: () => grid.columns,
  pageup: () => -grid.pageSize, pagedown: () => grid.pageSize, home: () => -Infinity, end: () => Infinity,
};

// The picker opens at once, so that what is typed next goes into its search and is not taken for commands.
function perform(action) {
  $("crops").focus();
  if (action === ACTIONS.pick) action();
  else act(action);
}

function actionFor(event) {
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey) return { a: ACTIONS.selectAll, y: ACTIONS.redo, z: event.shiftKey ? ACTIONS.redo : ACTIONS.undo }[key];
  if (MOVES[key]) return () => grid.moveTo(grid.at + MOVES[key](), event.shiftKey ? "range" : "only");
  return key === " " && event.target.matches("button") ? undefined : KEYS[key];
}

document.addEventListener("keydown", (event) => {
  const action = !event.target.closest("dialog, select") && !event.altKey && actionFor(event);
  if (!action) return;
  event.preventDefault();
  perform(action);
});
for (const control of document.querySelectorAll("[data-action]")) control.onclick = () => perform(ACTIONS[control.dataset.action]);
addEventListener("popstate", () => act(filterByAddress));
act(filterByAddress);
