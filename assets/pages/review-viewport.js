// Zooming and panning a picture. Points and corners are in the picture's own pixels.
import { $, clamp, percent } from "./review-api.js";

const ZOOM_STEP = 1.25;
const WHEEL_NOTCH = 100; // the `deltaY` of one notch, which is one step
const MOST_SCALE = 32;
const MARGIN_PX = 10; // around the picture, so that a handle on its edge can be reached
const CLICK_PX = 4; // a press that moves less is a click
const CONTEXT = 3; // a box that is zoomed to fills a third of the view, and its neighbours the rest

// Follows the pointer from a press. `onEnd` is told whether it was dragged, and not just clicked.
export function drag(press, onMove, onEnd = () => {}) {
  const target = press.currentTarget;
  let isDragged = false;
  target.setPointerCapture(press.pointerId);
  target.onpointermove = (event) => {
    isDragged ||= Math.hypot(event.clientX - press.clientX, event.clientY - press.clientY) >= CLICK_PX;
    if (isDragged) onMove(event);
  };
  target.onpointerup = target.onpointercancel = () => {
    target.onpointermove = target.onpointerup = target.onpointercancel = null;
    onEnd(isDragged);
  };
}

export class Viewport {
  size = [1, 1];
  scale = 1;
  isFitted = true;
  #view;
  #centre = [0, 0];

  // The one child of `view` is the picture.
  constructor(view) {
    this.#view = view;
    view.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoom(clamp(-event.deltaY / WHEEL_NOTCH, -2, 2), this.pointAt(event));
    }, { passive: false });
    new ResizeObserver(() => this.#place(this.isFitted ? 0 : this.scale, this.#centre)).observe(view);
  }

  get centre() { return this.#centre; }
  get #room() { return [this.#view.clientWidth, this.#view.clientHeight].map((side) => Math.max(1, side - 2 * MARGIN_PX)); }

  // A picture of the same size as the last keeps the zoom.
  show(size) {
    const isSame = size.every((side, axis) => side === this.size[axis]);
    this.size = size;
    if (!isSame) this.fit();
  }

  fit() {
    this.#place(0, this.#centre);
  }

  zoom(steps, fixed = this.#centre) {
    const scale = Math.min(this.scale * ZOOM_STEP ** steps, MOST_SCALE);
    this.#place(scale, fixed.map((at, axis) => at + (this.#centre[axis] - at) * this.scale / scale));
  }

  zoomTo(corners) {
    const scales = this.#room.map((room, axis) => room / (CONTEXT * (corners[axis + 2] - corners[axis])));
    const filling = Math.max(...this.#room.map((room, axis) => room / this.size[axis]));
    this.#place(clamp(Math.min(...scales), filling, MOST_SCALE), middleOf(corners));
  }

  // Pans to a box, unless it is wholly in view.
  reveal(corners) {
    const isInView = corners.every((at, index) => Math.abs(at - this.#centre[index % 2]) * this.scale <= this.#room[index % 2] / 2 + 1);
    if (!isInView) this.#place(this.scale, middleOf(corners));
  }

  panBy(screenPx, from = this.#centre) {
    this.#place(this.scale, from.map((at, axis) => at + screenPx[axis] / this.scale));
  }

  panFrom(press, onEnd) {
    const from = this.#centre;
    drag(press, (event) => this.panBy([press.clientX - event.clientX, press.clientY - event.clientY], from), onEnd);
  }

  pointAt({ clientX, clientY }) {
    const { left, top } = this.#view.firstElementChild.getBoundingClientRect();
    return [(clientX - left) / this.scale, (clientY - top) / this.scale];
  }

  // The picture is never smaller than fits, and never panned out of the view.
  #place(scale, centre) {
    const room = this.#room, fitting = Math.min(...room.map((side, axis) => side / this.size[axis]));
    this.isFitted = scale <= fitting;
    this.scale = Math.max(scale, fitting);
    this.#centre = this.size.map((side, axis) => {
      const half = Math.min(room[axis] / this.scale, side) / 2;
      return clamp(centre[axis], half, side - half);
    });
    const [left, top] = room.map((side, axis) => `${MARGIN_PX + side / 2 - this.#centre[axis] * this.scale}px`);
    const [width, height] = this.size.map((side) => `${side * this.scale}px`);
    Object.assign(this.#view.firstElementChild.style, { left, top, width, height });
    $("scale").textContent = `${percent(this.scale)} of ${this.size.join("×")}`;
  }
}

export const middleOf = ([left, top, right, bottom]) => [(left + right) / 2, (top + bottom) / 2];
