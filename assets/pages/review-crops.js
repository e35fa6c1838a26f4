// The page that corrects crops: its filters, the panel beside the crops, and the decisions.
import { act, atOnce, repeating, start, tell } from "./review-actions.js";
import { Address } from "./review-address.js";
import { $, ask, counted, element, percent, pictureAddress, session } from "./review-api.js";
import { confirmWith, showFullSize, viewport } from "./review-dialogs.js";
import { Grid } from "./review-grid.js";
import { drawGuesses, guessKeys, nameOf, packshotOf, pickProduct, productChoice, products, setProducts, showPicture } from "./review-products.js";

const SHELVES = ["all", "easy", "medium", "hard", "rejected"];
let counting;

const address = new Address({ show: "all", label: null, shelf: "all", take: null, camera: null }, loadCrops);
const grid = new Grid({
  onClick: (place, event) => act(() => grid.moveTo(place, event.shiftKey ? "range" : event.ctrlKey || event.metaKey ? "toggle" : "only")),
  onOpen: () => act(actions.zoom),
  onError: (error) => act(() => Promise.reject(error)),
});

async function catchUp() {
  session.seen = (await ask("crops", { ids: [] })).revision;
  grid.update(grid.ids, []);
  await Promise.all([grid.load(), loadSummary()]);
}

async function loadSummary() {
  const summary = await ask("summary"), filters = address.values;
  const named = (all, values) => [{ value: null, name: all }, ...values.map((value) => ({ value, name: value }))];
  setProducts(summary.products);
  $("name").textContent = summary.name;
  address.offer("show", "show", Object.entries(summary.shows).map(([value, number]) => ({ value, name: `${value} (${number.toLocaleString()})` })));
  address.offer("product", "label", [{ value: null, name: "All products" }, ...[...products.keys()].map(productChoice)]);
  address.offer("take", "take", named("All takes", summary.takes));
  address.offer("camera", "camera", named("All cameras", summary.cameras));
  const shown = summary.products.filter(({ label }) => filters.label === null || label === filters.label);
  const count = (shelf) => shown.reduce((sum, row) => sum + (shelf === "all" ? row.easy + row.medium + row.hard : row[shelf]), 0);
  const isNarrowed = filters.show !== "all" || filters.take !== null || filters.camera !== null;
  SHELVES.forEach((shelf, index) => {
    const button = $("shelves").children[index] ?? $("shelves").appendChild(element("button", { onclick: () => act(() => address.filter({ shelf })) }));
    Object.assign(button, { ariaPressed: shelf === filters.shelf, textContent: isNarrowed ? shelf : `${shelf} ${count(shelf).toLocaleString()}` });
  });
  const [medium, hard] = summary.thresholds;
  $("totals").textContent = `${summary.reviewed.toLocaleString()} reviewed. Medium from ${medium} px, hard from ${hard}, at 348 px.`;
}

async function loadCrops() {
  const [{ ids, revision }] = await Promise.all([ask("order", address.values), loadSummary()]);
  session.seen = revision;
  await grid.show(ids);
  $("crops").focus();
}

function load() {
  address.read();
  return loadCrops();
}

function draw() {
  const crop = grid.current;
  const reference = crop && (crop.original ? pictureAddress("image", crop.original) : packshotOf(crop.label));
  $("selected").textContent = `${counted(grid.selected.size, "crop")} selected`;
  $("track").disabled = !(crop?.track > 1);
  showPicture($("large"), crop && pictureAddress("image", crop.hash));
  showPicture($("reference"), reference);
  $("label-name").textContent = $("label-name").title = crop ? nameOf(crop.label) : "";
  $("reference-name").textContent = !reference ? "" : crop.original ? "the image that it repeats" : "its packshot";
  $("about").textContent = crop ? aboutCrop(crop) : "No crops here.";
  $("reason").textContent = crop?.suspect && !crop.reviewed ? `Suspect: ${crop.reason}.` : "";
  $("reject").textContent = crop?.rejected ? "take back" : "reject";
  drawGuesses(crop?.guesses ?? [], guess);
}

function aboutCrop(crop) {
  const matched = crop.match ? `; labelled by matching, ${percent(crop.match)} sure` : "";
  return `${(grid.at + 1).toLocaleString()} of ${grid.ids.length.toLocaleString()}: blur ${crop.blur_348.toFixed(1)} px${matched}\n${crop.file}`;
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
  await loadSummary();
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
    await loadCrops();
  }));
}

function stepProduct(by) {
  const labels = [null, ...products.keys()];
  return address.filter({ label: labels.at((labels.indexOf(address.values.label) + by) % labels.length) });
}

function select(ids) {
  grid.selected = new Set(ids);
  grid.draw();
}

const actions = {
  ...Object.fromEntries(["easy", "medium", "hard"].map((difficulty) => [difficulty, () => decide({ difficulty, rejected: false })])),
  confirm: () => decide({ confirm: true }),
  reject: () => decide({ rejected: !grid.current?.rejected }),
  pick: atOnce(() => pickProduct({ title: "The product of the selected crops", onPick: (change) => act(() => decide(change)) })),
  zoom: () => grid.current && showFullSize(grid.current),
  undo: () => step("undo", "Undone"),
  redo: () => step("redo", "Redone"),
  recalibrate,
  larger: repeating(() => viewport.zoom(1)),
  smaller: repeating(() => viewport.zoom(-1)),
  selectAll: () => select(grid.ids),
  selectTrack: async () => grid.current && select((await ask("track", { id: grid.current.id })).ids),
};
const keys = {
  1: actions.easy, 2: actions.medium, 3: actions.hard, " ": actions.confirm, x: actions.reject, l: actions.pick,
  z: actions.zoom, t: actions.selectTrack, "ctrl+a": actions.selectAll, ...guessKeys(guess),
  n: () => stepProduct(1),
  p: () => stepProduct(-1),
  d: () => address.filter({ shelf: SHELVES[(SHELVES.indexOf(address.values.shelf) + 1) % SHELVES.length] }),
  escape: () => grid.moveTo(grid.at),
};
const MOVES = {
  arrowleft: () => -1, arrowright: () => 1, arrowup: () => -grid.columns, arrowdown: () => grid.columns,
  pageup: () => -grid.pageSize, pagedown: () => grid.pageSize, home: () => -Infinity, end: () => Infinity,
};
for (const [key, distance] of Object.entries(MOVES)) {
  keys[key] = repeating(() => grid.moveTo(grid.at + distance()));
  keys[`shift+${key}`] = repeating(() => grid.moveTo(grid.at + distance(), "range"));
}

start({ actions, keys, load, catchUp, draw });
