// The product picker, the full-size view, and questions.
import { $, cropAddress, element, packshotImages } from "./review-api.js";

const MOST_CHOICES = 120, ZOOM_STEP = 1.25;

for (const button of document.querySelectorAll("[data-close]")) button.onclick = () => button.closest("dialog").close();

export function confirmWith(question, answer, onAgree) {
  $("asked").textContent = question;
  $("agree").textContent = answer;
  $("agree").onclick = () => {
    $("question").close();
    onAgree();
  };
  $("question").showModal();
}

const plain = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();

// Enter only ever takes a product that exists. A new one has a button of its own.
export function pickProduct(products, onPick) {
  let found, at;
  const choose = (change) => {
    $("picker").close();
    onPick(change);
  };
  const highlight = (place) => {
    at = Math.max(0, Math.min(place, found.length - 1));
    [...$("choices").children].forEach((choice, index) => (choice.ariaSelected = index === at));
    $("choices").children[at]?.scrollIntoView({ block: "nearest" });
  };
  const search = () => {
    const typed = $("search").value.trim(), words = plain(typed).split(/\s+/);
    const isExact = (product) => plain(product.name) === plain(typed);
    found = products.filter(({ name, barcode }) => words.every((word) => plain(`${name} ${barcode ?? ""}`).includes(word)));
    found = [...found.filter(isExact), ...found.filter((product) => !isExact(product))].slice(0, MOST_CHOICES);
    const choices = found.map((product) => element("button", { role: "option", tabIndex: -1, onclick: () => choose({ label: product.label }) }, ...packshotImages(product), product.name));
    $("choices").replaceChildren(...(found.length ? choices : [element("p", { className: "faint" }, "No product matches.")]));
    Object.assign($("create"), { hidden: !typed || found.some(isExact), textContent: `Create the new product “${typed}”`, onclick: () => choose({ label: typed, new: true }) });
    highlight(0);
  };
  Object.assign($("search"), { value: "", oninput: search });
  $("search").onkeydown = (event) => {
    if (event.key === "Enter" && found.length) choose({ label: found[at].label });
    else if (event.key === "ArrowDown" || event.key === "ArrowUp") highlight(at + (event.key === "ArrowDown" ? 1 : -1));
    else if (event.key === "Escape") $("picker").close();
    else return;
    event.preventDefault();
  };
  $("picker").showModal();
  search();
}

let scale = 1;

function zoomTo(wanted, x = $("pan").clientWidth / 2, y = $("pan").clientHeight / 2) {
  const pan = $("pan"), image = $("full");
  const across = (pan.scrollLeft + x - image.offsetLeft + pan.offsetLeft) / scale, down = (pan.scrollTop + y - image.offsetTop + pan.offsetTop) / scale;
  scale = Math.max(0.05, Math.min(wanted, 32));
  image.style.width = `${image.naturalWidth * scale}px`;
  pan.scrollTo(across * scale - x, down * scale - y);
  $("scale").textContent = `${Math.round(100 * scale)}% of ${image.naturalWidth}×${image.naturalHeight}`;
}

export function showFullSize(crop) {
  const pan = $("pan"), image = $("full");
  image.onload = () => zoomTo(0.99 * Math.min(pan.offsetWidth / image.naturalWidth, pan.offsetHeight / image.naturalHeight));
  $("zoom").showModal();
  image.src = cropAddress("full", crop);
}

$("larger").onclick = () => zoomTo(scale * ZOOM_STEP);
$("smaller").onclick = () => zoomTo(scale / ZOOM_STEP);
$("pan").onpointermove = (event) => event.buttons && $("pan").scrollBy(-event.movementX, -event.movementY);
$("pan").addEventListener("wheel", (event) => {
  const { left, top } = $("pan").getBoundingClientRect();
  event.preventDefault();
  zoomTo(scale * ZOOM_STEP ** -Math.sign(event.deltaY), event.clientX - left, event.clientY - top);
}, { passive: false });
$("zoom").onkeydown = (event) => ({ "+": $("larger").onclick, "=": $("larger").onclick, "-": $("smaller").onclick, z: () => $("zoom").close() })[event.key]?.();
