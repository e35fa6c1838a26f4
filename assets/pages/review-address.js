// The filters and the place. The address holds them, so that a reload or a bookmark keeps them.
import { act, atOnce, perform } from "./review-actions.js";
import { $ } from "./review-api.js";
import { choose } from "./review-chooser.js";

export class Address {
  #defaults;
  #onFilter;

  constructor(defaults, onFilter) {
    this.#defaults = defaults;
    this.#onFilter = onFilter;
    this.values = defaults;
  }

  read() {
    const query = new URLSearchParams(location.search);
    this.values = Object.fromEntries(Object.entries(this.#defaults).map(([key, value]) => [key, query.get(key) ?? value]));
  }

  // A filter is a step that the browser's Back button takes back. A change of place is not.
  filter(changes) {
    history.pushState(null, "", this.#with(changes));
    return this.#onFilter();
  }

  keep(changes) {
    const address = this.#with(changes);
    if (address !== location.pathname + location.search) history.replaceState(null, "", address);
  }

  // The button `id` shows the value of `key`, and opens the chooser. It is no <select>, whose keys would be shortcuts.
  offer(id, key, choices) {
    const current = choices.find(({ value }) => value === this.values[key]);
    const open = () => choose({ title: $(id).title, choices, onChoose: ({ value }) => act(() => this.filter({ [key]: value })) });
    Object.assign($(id), { textContent: current?.name ?? this.values[key], hidden: choices.length < 2, onclick: () => perform(atOnce(open)) });
  }

  #with(changes) {
    this.values = { ...this.values, ...changes };
    const query = new URLSearchParams(Object.entries(this.values).filter(([key, value]) => value !== this.#defaults[key]));
    return location.pathname + (query.size ? `?${query}` : "");
  }
}
