// Parts that several views use.
import { device, press } from "./device.js";
import { $, element } from "./dom.js";

const contents = new WeakMap();

// Rebuilding what has not changed would close an open list, swallow a tap, or be read aloud again.
export function hasChanged(node, content) {
  const before = contents.get(node);
  contents.set(node, JSON.stringify(content));
  return before !== contents.get(node);
}

export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// Each choice is a value, or a value and its text.
export function fill(list, choices) {
  if (!hasChanged(list, choices)) return;
  const chosen = list.value;
  const pairs = choices.map((choice) => (Array.isArray(choice) ? choice : [choice, choice]));
  list.replaceChildren(...pairs.map(([value, text]) => new Option(text, value, false, value === chosen)));
}

export function fillWithSources(list) {
  const names = Object.keys(device.status.sources);
  fill(list, names);
  list.parentElement.hidden = names.length < 2;
}

export const errorPlace = () => element("p", { className: "error", role: "alert" });
export const quietButton = (text, onclick) => element("button", { type: "button", className: "quiet", onclick }, text);

// Rows that stay are not touched, so they keep their place and the focus. `make` gives a row that has `show(item)`.
export function showRows(list, items, keyOf, make) {
  const rows = new Map([...list.children].map((row) => [row.key, row]));
  const wanted = new Set(items.map(keyOf));
  for (const [key, row] of rows) if (!wanted.has(key)) row.remove();
  let next = list.firstElementChild;
  for (const item of items) {
    const row = rows.get(keyOf(item)) ?? Object.assign(make(item), { key: keyOf(item) });
    if (row === next) next = row.nextElementSibling;
    else list.insertBefore(row, next);
    row.show?.(item);
  }
}

export function showMatching(nodes, search) {
  const plain = (text) => text.toLowerCase().replaceAll("_", " ").trim();
  for (const node of nodes) node.hidden = !plain(node.key).includes(plain(search));
}

export function nameIn(input) {
  if (input.value.trim()) return input.value.trim();
  input.focus();
  throw new Error("Type a name first.");
}

// With a `name`, which may be empty, it asks for one and passes that to `job`. It stays open until `job` has worked.
export function ask({ title, text, name, confirm, job }) {
  $("question-title").textContent = title;
  $("question-text").textContent = text;
  $("question-error").textContent = "";
  $("confirm").textContent = confirm;
  $("answer").parentElement.hidden = name === undefined;
  $("answer").value = name ?? "";
  $("question").querySelector("form").onsubmit = (event) => {
    event.preventDefault();
    press($("confirm"), $("question-error"), async () => {
      const focusAfter = await job(name === undefined ? null : nameIn($("answer")));
      $("question").close();
      focusAfter?.focus({ preventScroll: true });
    });
  };
  $("question").showModal();
}

$("dismiss").onclick = () => $("question").close();
