// The crop page's full-size view, and its questions.
import { $, pictureAddress } from "./review-api.js";
import { Viewport } from "./review-viewport.js";

export const viewport = new Viewport($("view"));

export function confirmWith(question, answer, onAgree) {
  $("asked").textContent = question;
  $("agree").textContent = answer;
  $("agree").onclick = () => {
    $("question").close();
    onAgree();
  };
  $("question").showModal();
}

export async function showFullSize(crop) {
  const image = $("full");
  image.src = pictureAddress("full", crop.hash);
  await image.decode();
  $("zoom").showModal();
  viewport.show([image.naturalWidth, image.naturalHeight]);
  viewport.fit();
}

$("view").onpointerdown = (event) => viewport.panFrom(event);
$("zoom").onkeydown = (event) => {
  const steps = { "+": 1, "=": 1, "-": -1 }[event.key];
  if (steps) viewport.zoom(steps);
  if (event.key === "z") $("zoom").close();
};
