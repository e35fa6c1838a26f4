// The scrolling sheet of crops. Only the rows in view exist, so it is as quick with 71,000 crops as with 70.
import { $, ask, element, pictureAddress } from "./review-api.js";
import { nameOf } from "./review-products.js";

const TILE_PX = 160, CAPTION_PX = 40, SPARE_ROWS = 2, PAGE = 60, TALLEST_PX = 15e6;

export class Grid {
  // `ids` keeps its order while decisions are made, so that crops do not move under the cursor.
  ids = [];
  at = 0;
  selected = new Set();
  #anchor = 0;
  #crops = new Map();
  #tiles = new Map();
  #loading;

  constructor({ onClick, onOpen, onError }) {
    Object.assign(this, { onClick, onOpen });
    const follow = () => {
      this.draw();
      clearTimeout(this.#loading);
      this.#loading = setTimeout(() => this.load().catch(onError), 40);
    };
    $("crops").addEventListener("scroll", follow);
    new ResizeObserver(follow).observe($("crops"));
  }

  get current() { return this.#crops.get(this.ids[this.at]); }
  get columns() { return Math.max(1, Math.round($("sheet").clientWidth / TILE_PX), Math.ceil(this.ids.length * 200 / TALLEST_PX)); }
  get pageSize() { return this.columns * Math.max(1, Math.floor($("crops").clientHeight / this.#rowPx)); }
  get #tilePx() { return Math.floor($("sheet").clientWidth / this.columns); }
  get #rowPx() { return this.#tilePx + CAPTION_PX; }

  async show(ids) {
    this.ids = ids;
    this.#crops.clear();
    await this.moveTo(0);
  }

  // `how` is "only", "range" from the last plain move, "toggle", or "keep" to leave the selection as it is.
  async moveTo(place, how = "only") {
    this.at = Math.max(0, Math.min(place, this.ids.length - 1));
    if (how === "toggle") this.selected.delete(this.ids[this.at]) || this.selected.add(this.ids[this.at]);
    if (how === "only" || how === "toggle") this.#anchor = this.at;
    if (how === "only" || how === "range") {
      this.selected = new Set(this.ids.slice(Math.min(this.#anchor, this.at), Math.max(this.#anchor, this.at) + 1));
    }
    this.draw();
    const view = $("crops"), top = Math.floor(this.at / this.columns) * this.#rowPx;
    view.scrollTop = Math.min(top, Math.max(view.scrollTop, top + this.#rowPx + 12 - view.clientHeight));
    await this.load();
  }

  // Take the crops that the server sent, and forget the others of `ids`, which are loaded again when they are in view.
  update(ids, crops) {
    for (const id of ids) this.#crops.delete(id);
    for (const crop of crops) this.#crops.set(crop.id, crop);
  }

  async load() {
    const wanted = new Set([this.at, ...this.#places()].map((place) => this.ids[place]));
    const missing = [...wanted].filter((id) => id !== undefined && !this.#crops.has(id));
    for (let start = 0; start < missing.length; start += PAGE) {
      const { crops } = await ask("crops", { ids: missing.slice(start, start + PAGE) });
      this.update([], crops.filter((crop) => !this.#crops.has(crop.id)));
    }
    this.draw();
  }

  draw() {
    const { columns } = this, tilePx = this.#tilePx, rowPx = this.#rowPx;
    $("sheet").style.height = `${Math.ceil(this.ids.length / columns) * rowPx}px`;
    const places = this.#places(), shown = new Set(places.map((place) => this.ids[place]));
    for (const [id, tile] of this.#tiles) {
      if (!shown.has(id)) {
        tile.querySelector("img").removeAttribute("src");
        tile.remove();
        this.#tiles.delete(id);
      }
    }
    for (const place of places) {
      const tile = this.#tile(this.ids[place]);
      tile.dataset.place = place;
      Object.assign(tile.style, { left: `${(place % columns) * tilePx}px`, top: `${Math.floor(place / columns) * rowPx}px`, width: `${tilePx}px` });
      tile.ariaSelected = this.selected.has(this.ids[place]);
      tile.classList.toggle("current", place === this.at);
      const crop = this.#crops.get(this.ids[place]);
      if (crop && tile.crop !== crop) this.#fill(tile, crop);
    }
  }

  #places() {
    const { scrollTop, clientHeight } = $("crops");
    const first = Math.max(0, Math.floor(scrollTop / this.#rowPx) - SPARE_ROWS) * this.columns;
    const end = Math.min(this.ids.length, (Math.ceil((scrollTop + clientHeight) / this.#rowPx) + SPARE_ROWS) * this.columns);
    return Array.from({ length: Math.max(0, end - first) }, (_, offset) => first + offset);
  }

  #tile(id) {
    if (!this.#tiles.has(id)) {
      const parts = [element("img", { alt: "", draggable: false }), element("mark"), element("figcaption"), element("figcaption")];
      const tile = element("figure", { role: "option", ondblclick: this.onOpen }, ...parts);
      tile.onclick = (event) => this.onClick(Number(tile.dataset.place), event);
      this.#tiles.set(id, $("sheet").appendChild(tile));
    }
    return this.#tiles.get(id);
  }

  #fill(tile, crop) {
    const [image, mark, label, verdict] = tile.children;
    Object.assign(tile, { crop, title: crop.file });
    tile.classList.toggle("rejected", crop.rejected);
    image.src = pictureAddress("thumbnail", crop.hash);
    mark.textContent = crop.suspect && !crop.reviewed ? `${crop.suspect}?` : "";
    Object.assign(label, { textContent: nameOf(crop.label), className: crop.relabelled ? "changed" : "" });
    verdict.className = crop.rejected ? "faint" : crop.difficulty;
    verdict.textContent = `${crop.rejected ? "rejected" : crop.difficulty}${crop.reviewed ? " ✓" : ""}`;
  }
}
