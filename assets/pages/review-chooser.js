// The dialog in which a product, a filter's value or a frame is searched for and chosen.
import { $, clamp, element } from "./review-api.js";

const MOST_CHOICES = 120; // more are found by typing

// Without accents, letter case, hyphens and underscores.
const plain = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase().replace(/[\p{Pd}_\s]+/gu, " ").trim();
const joined = (text) => plain(text).replaceAll(" ", "");

function matching(choices, typed) {
  const words = plain(typed).split(" ");
  const found = choices.filter(({ name, barcode }) => words.every((word) => `${joined(name)} ${barcode ?? ""}`.includes(word)));
  const isExact = ({ name }) => plain(name) === plain(typed);
  return { found: [...found.filter(isExact), ...found.filter((choice) => !isExact(choice))], hasExact: found.some(isExact) };
}

function choiceButton({ name, picture, note }, onclick) {
  const images = picture ? [element("img", { src: picture, alt: "", loading: "lazy" })] : [];
  const text = element("span", {}, name, element("small", { className: "faint" }, note ?? ""));
  return element("button", { role: "option", tabIndex: -1, onclick }, ...images, text);
}

// A choice has a `name`, and may have a `picture`, a `note` and a `barcode`. Enter takes the highlighted one, and none
// is highlighted until a word is typed or an arrow pressed. With `onCreate`, a new name gets a button of its own.
export function choose({ title, choices, onChoose, onCreate, onCancel }) {
  let shown, at;
  const finish = (action, value) => {
    $("picker").close();
    $("picker").onclose = null;
    action(value);
  };
  const highlight = (place) => {
    at = place;
    [...$("choices").children].forEach((choice, index) => (choice.ariaSelected = index === at));
    $("choices").children[Math.max(at, 0)]?.scrollIntoView({ block: "nearest" });
  };
  const search = () => {
    const typed = $("search").value.trim(), isEmpty = !plain(typed);
    const { found, hasExact } = matching(choices, typed);
    shown = found.slice(0, MOST_CHOICES);
    $("choices").replaceChildren(...shown.map((choice) => choiceButton(choice, () => finish(onChoose, choice))));
    const more = found.length > shown.length ? `Type to find the other ${(found.length - shown.length).toLocaleString()}.` : "";
    $("found").textContent = found.length ? more : "Nothing matches.";
    Object.assign($("create"), { hidden: !onCreate || isEmpty || hasExact, textContent: `Create the new product “${typed}”`, onclick: () => finish(onCreate, typed) });
    highlight(isEmpty ? -1 : 0);
  };
  Object.assign($("search"), { value: "", oninput: search });
  $("search").onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing) return;
    if (event.key === "Enter" && shown[at]) finish(onChoose, shown[at]);
    else if (step) highlight(clamp(at + step, 0, shown.length - 1));
    else if (event.key === "Escape") $("picker").close();
    else return;
    event.preventDefault();
  };
  $("picking").textContent = title;
  $("picker").onclose = onCancel;
  $("picker").showModal();
  search();
}
