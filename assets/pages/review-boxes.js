// The boxes over a frame: showing them, and selecting, moving, resizing and drawing them with the mouse.
import { $, clamp, element } from "./review-api.js";
import { nameOf, packshotOf, showPicture } from "./review-products.js";
import { drag, middleOf, Viewport } from "./review-viewport.js";

const LEAST_SIDE_PX = 2;
const SURE = 0.8; // the confidence from which a box is not coloured as doubtful
const CROP_PX = 480; // the longer side of the selected box's crop
const SIDES = ["w", "n", "e", "s"]; // in the order of a box's corners
const HANDLES = ["n", "e", "s", "w", "nw", "ne", "se", "sw"];

const areaOf = ([left, top, right, bottom]) => (right - left) * (bottom - top);
const isDoubtful = (box) => !box.checked && (box.confidence ?? 1) < SURE;
const holds = ([left, top, right, bottom], [x, y]) => left <= x && x <= right && top <= y && y <= bottom;

export const moved = (corners, by, size) => {
  const within = by.map((distance, axis) => clamp(Math.round(distance), -corners[axis], size[axis] - corners[axis + 2]));
  return corners.map((at, index) => at + within[index % 2]);
};

// `handle` names the sides that move, as "se" does. None passes the opposite side, or the frame's edge.
export const resized = (corners, handle, by, size) => corners.map((at, index) => {
  const axis = index % 2;
  const [low, high] = index < 2 ? [0, corners[axis + 2] - LEAST_SIDE_PX] : [corners[axis] + LEAST_SIDE_PX, size[axis]];
  return handle.includes(SIDES[index]) ? clamp(Math.round(at + by[axis]), low, high) : at;
});

function spanned(from, to, size) {
  const corners = [Math.min, Math.max].flatMap((pick) => size.map((side, axis) => clamp(Math.round(pick(from[axis], to[axis])), 0, side)));
  return size.every((_, axis) => corners[axis + 2] - corners[axis] >= LEAST_SIDE_PX) ? corners : null;
}

// The labels of a frame's boxes, the sure ones nearest to `corners` first. Packs that stand side by side are often one
// product, so a distance up or down counts double.
export function labelsAround(frame, corners) {
  const [x, y] = middleOf(corners);
  const distance = (box) => Math.hypot(middleOf(box.corners)[0] - x, 2 * (middleOf(box.corners)[1] - y));
  return [...new Set(frame.boxes.toSorted((a, b) => isDoubtful(a) - isDoubtful(b) || distance(a) - distance(b)).map((box) => box.label))];
}

export class BoxEditor {
  viewport = new Viewport($("view"));
  frame = null;
  selected = null; // an index of the frame's boxes
  draft = null; // the corners of the selected box while it is being moved, or of a new box where none is selected
  isDrawing = false;

  // `onPlace` and `onDraw` get the frame as it was when the drag began, so that an edit cannot land on another.
  constructor({ onSelect, onPlace, onDraw }) {
    Object.assign(this, { onSelect, onPlace, onDraw });
    $("outline").append(...HANDLES.map((handle) => element("i", { className: handle })));
    $("view").onpointerdown = (event) => this.frame && this.#press(event);
    $("view").oncontextmenu = (event) => event.preventDefault();
  }

  get box() { return this.frame?.boxes[this.selected]; }
  get corners() { return this.draft ?? this.box?.corners; }

  draw() {
    const boxes = this.frame?.boxes ?? [], layer = $("boxes");
    while (layer.children.length > boxes.length) layer.lastChild.remove();
    boxes.forEach((box, index) => {
      const shape = layer.children[index] ?? layer.appendChild(element("div", {}, element("span"), element("img", { alt: "", draggable: false })));
      shape.className = box.checked ? "checked" : isDoubtful(box) ? "doubtful" : "sure";
      shape.classList.toggle("selected", index === this.selected);
      shape.title = nameOf(box.label);
      shape.firstChild.textContent = `${box.checked ? "✓ " : ""}${nameOf(box.label)}`;
      showPicture(shape.lastChild, packshotOf(box.label));
      this.#position(shape, box.corners);
    });
    $("view").classList.toggle("drawing", this.isDrawing);
    this.#drawSelected();
  }

  #drawSelected() {
    const { corners } = this, canvas = $("crop"), image = $("picture");
    $("outline").hidden = !corners;
    canvas.style.visibility = corners && image.naturalWidth ? "" : "hidden";
    if (!corners) return;
    this.#position($("outline"), corners);
    if (!image.naturalWidth) return;
    const [left, top, right, bottom] = corners.map((at) => at * image.naturalWidth / this.frame.size[0]);
    const scale = CROP_PX / Math.max(right - left, bottom - top);
    Object.assign(canvas, { width: Math.ceil((right - left) * scale), height: Math.ceil((bottom - top) * scale) });
    canvas.getContext("2d").drawImage(image, left, top, right - left, bottom - top, 0, 0, canvas.width, canvas.height);
  }

  #position(shape, [left, top, right, bottom]) {
    const parts = [left, top, right - left, bottom - top].map((px, index) => `${100 * px / this.frame.size[index % 2]}%`);
    Object.assign(shape.style, { left: parts[0], top: parts[1], width: parts[2], height: parts[3] });
  }

  // Only the selected box can be dragged. Elsewhere a drag pans, since boxes cover most of a shelf.
  #press(press) {
    const start = this.viewport.pointAt(press), isEditable = press.button === 0 && !this.frame.rejected;
    if (isEditable && (this.isDrawing || press.shiftKey)) this.#drawFrom(press, start);
    else if (isEditable && this.box && $("outline").contains(press.target)) this.#placeFrom(press, start);
    else this.viewport.panFrom(press, (isDragged) => isDragged || press.button !== 0 || this.#selectAt(start));
  }

  #drawFrom(press, start) {
    const { frame } = this;
    let drawn;
    const follow = (event) => {
      drawn = spanned(start, this.viewport.pointAt(event), frame.size);
      Object.assign(this, { selected: null, draft: drawn });
      this.draw();
    };
    drag(press, follow, () => drawn && this.onDraw(frame, drawn));
  }

  #placeFrom(press, start) {
    const { frame, selected, corners } = this, handle = press.target.className;
    let placed;
    const follow = (event) => {
      const by = this.viewport.pointAt(event).map((at, axis) => at - start[axis]);
      placed = this.draft = handle ? resized(corners, handle, by, frame.size) : moved(corners, by, frame.size);
      this.#drawSelected();
    };
    drag(press, follow, (isDragged) => (isDragged ? this.onPlace(frame, selected, placed) : handle || this.#selectAt(start)));
  }

  // The smallest box there, so that one inside another can be reached.
  #selectAt(point) {
    const [smallest] = this.frame.boxes.filter((box) => holds(box.corners, point)).sort((a, b) => areaOf(a.corners) - areaOf(b.corners));
    this.onSelect(smallest ? this.frame.boxes.indexOf(smallest) : null);
  }
}
