// The way through the frames and their boxes, the least sure first. Both keep their order while decisions are made.
import { tell } from "./review-actions.js";
import { $, ask, pictureAddress } from "./review-api.js";

export class Walk {
  frames = []; // each one's `file` and `hash`, and whether it was `checked` when they were listed
  #editor;
  #boxOrder = [];

  constructor(editor) {
    this.#editor = editor;
  }

  get at() { return this.frames.findIndex(({ file }) => file === this.#editor.frame?.file); }

  // The picture is loaded first, so that boxes never lie on another frame's. Those of the product `label` come first.
  async open(named, label) {
    const frame = named ? await ask("frame", { file: named.file, hash: named.hash }) : null;
    const picture = Object.assign(new Image(), { id: "picture", alt: "", draggable: false });
    if (frame) {
      picture.src = pictureAddress("full", frame.hash);
      await picture.decode().catch(() => tell(`${frame.file} cannot be shown: it is damaged, or has changed since the review began.`, true));
      this.#editor.viewport.show(frame.size);
    }
    $("picture").replaceWith(picture);
    this.#editor.frame = frame;
    this.#rank(label);
    this.select(this.#boxOrder[0]);
    const next = this.frames[this.at + 1];
    if (next) new Image().src = pictureAddress("full", next.hash);
  }

  // The same frame after an edit. A new box is the last of them; `deleted` is the index of one that is gone.
  update(frame, deleted = Infinity) {
    const kept = this.#boxOrder.filter((index) => index !== deleted).map((index) => (index > deleted ? index - 1 : index));
    this.#boxOrder = [...new Set([...kept, ...frame.boxes.keys()])];
    this.#editor.frame = frame;
  }

  select(index) {
    const editor = this.#editor;
    Object.assign(editor, { selected: editor.frame?.boxes[index] ? index : null, draft: null });
    if (editor.box) editor.viewport.reveal(editor.box.corners);
  }

  get boxPlace() { return this.#boxOrder.indexOf(this.#editor.selected); }

  stepBox(by) {
    const place = this.boxPlace < 0 ? 0 : this.boxPlace + by;
    this.select(this.#boxOrder.at(place % this.#boxOrder.length));
  }

  // Selects the first box from `place` on that nobody has checked, and says whether there is one.
  selectUnchecked(place) {
    const ahead = [...this.#boxOrder.slice(place), ...this.#boxOrder.slice(0, place)];
    const index = ahead.find((each) => !this.#editor.frame.boxes[each].checked);
    this.select(index);
    return index !== undefined;
  }

  #rank(label) {
    const boxes = this.#editor.frame?.boxes ?? [];
    const rank = (box) => 4 * (box.label !== label) + 2 * box.checked + (box.confidence ?? 1);
    this.#boxOrder = [...boxes.keys()].sort((a, b) => rank(boxes[a]) - rank(boxes[b]));
  }
}
