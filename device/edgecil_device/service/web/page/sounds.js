// What it listens for, and what it was taught.
import { attempt, device, notify, reader, write } from "./device.js";
import { $, element } from "./dom.js";
import { sensitivityControl, sensitivityText } from "./sensitivity.js";
import { teach } from "./teaching.js";
import { ask, errorPlace, hasChanged, quietButton, setText, showMatching, showRows } from "./widgets.js";
import { counted, joined, momentOf } from "./words.js";

const REST = "*";
const LISTED_LESSONS = 50;
const readSounds = reader();
let known = null;
// Those that were on when the view was opened come first. A row stays where it is when it is switched.
let first = null;

export function enter() {
  first = null;
}

export async function update(hasChanged) {
  if (!hasChanged) return;
  const answers = await readSounds("sounds");
  if (!answers) return;
  [known] = answers;
  first ??= new Set(known.sounds.filter((sound) => sound.on).map((sound) => sound.label));
  const builtIn = known.sounds.filter((sound) => !sound.examples).sort((a, b) => first.has(b.label) - first.has(a.label));
  const labelOf = (sound) => sound.label;
  showRows($("taught"), known.sounds.filter((sound) => sound.examples), labelOf, soundRow);
  showRows($("built-in"), builtIn, labelOf, soundRow);
  showRows($("rest"), [{ ...known.rest, label: REST, on: true }], labelOf, soundRow);
  showLessons($("background"), null, $("background-title"));
  $("find-sound").oninput();
}

function lessonText({ kind, examples }) {
  if (kind === "lesson") return `A lesson with ${counted(examples, "example")}`;
  if (kind === "background") return `A recording with ${counted(examples, "example")}`;
  return counted(examples, kind === "correction" ? "corrected event" : "false alarm");
}

function showLessons(list, label, focusAfter) {
  const lessons = known.lessons.filter((lesson) => lesson.label === label);
  const listed = lessons.slice(0, LISTED_LESSONS);
  if (lessons.length > listed.length) listed.push({ id: lessons.length, more: lessons.length - listed.length });
  showRows(list, listed, (lesson) => lesson.id, (lesson) => {
    if (lesson.more) return element("li", { className: "hint" }, `And ${lesson.more} earlier ones.`);
    const remove = quietButton("Remove", () => confirmRemoval({
      title: "Remove this?",
      text: `${joined(label ?? "Background", lessonText(lesson), momentOf(lesson.time))}.`,
      job: () => write("DELETE", `lessons/${lesson.id}`),
      focusAfter: lessons.length > 1 ? focusAfter : $(label === null ? "background-title" : "taught-title"),
    }));
    remove.ariaLabel = `Remove ${lessonText(lesson).toLowerCase()}`;
    return element("li", {}, element("span", {}, lessonText(lesson), element("small", {}, momentOf(lesson.time))), remove);
  });
}

function confirmRemoval({ title, text, job, focusAfter }) {
  const remove = async () => {
    await job();
    notify("Removed. Undo, under Changes, brings it back.");
    return focusAfter;
  };
  ask({ title, text, confirm: "Remove", job: remove });
}

function taughtActions({ label, built_in: isBuiltIn }) {
  const rename = async (name) => {
    if (name !== label) await write("POST", "rename", { label, new_label: name });
    notify(`${label} is now ${name}.`);
    return $("taught-title");
  };
  return [
    quietButton("Rename", () => ask({
      title: `Rename ${label}`,
      text: "Home Assistant and other receivers get the new name. Earlier events keep the old one.",
      name: label,
      confirm: "Rename",
      job: rename,
    })),
    quietButton("Remove sound", () => confirmRemoval({
      title: `Remove ${label}?`,
      text: isBuiltIn ? "All that you taught it is removed. The built-in sound stays." : "It will no longer be reported.",
      job: () => write("POST", "forget", { label }),
      focusAfter: $("taught-title"),
    })),
  ];
}

function soundRow(sound) {
  const { label } = sound;
  const title = label === REST ? "Every sound without its own setting" : label;
  const [details, error] = [element("small"), errorPlace()];
  const summary = element("summary", {}, element("strong", {}, title), details);
  const fold = element("details", {}, summary);
  const toggle = element("input", { type: "checkbox", role: "switch", className: "switch", ariaLabel: `Report ${label}` });
  const row = element("li", {}, ...(label === REST ? [] : [toggle]), fold, error);
  let showMore = null;

  // Until the device has answered, what it said before must not move the control back.
  async function save(control, job) {
    control.saving = (control.saving ?? 0) + 1;
    const hasWorked = await attempt(error, job);
    if (hasWorked) await device.refresh();
    control.saving -= 1;
    hasChanged(control, null);
    row.show(sound);
  }

  toggle.onchange = () => {
    const isOn = toggle.checked;
    save(toggle, () => write("PUT", "switches", { [label]: isOn }));
  };
  // A model may have hundreds of sounds, so the rest is made when it is wanted.
  summary.addEventListener("click", () => {
    const sensitivity = sensitivityControl(label, title, known.sensitivities, error, save);
    const lessons = element("ul", { className: "lessons" });
    const actions = element("div", { className: "row" }, sensitivity.reset);
    if (label !== REST) actions.append(quietButton("Add examples", () => teach(label)));
    if (sound.examples) actions.append(...taughtActions(sound));
    fold.append(element("div", { className: "more" }, ...sensitivity.parts, actions, lessons));
    showMore = () => {
      sensitivity.show(sound);
      showLessons(lessons, label, summary);
    };
    showMore();
  }, { once: true });

  row.show = (latest) => {
    sound = latest;
    if (!toggle.saving) toggle.checked = sound.on;
    const state = sound.on ? sensitivityText(sound, known.sensitivities) : "off";
    setText(details, joined(state, sound.examples && counted(sound.examples, "example")));
    showMore?.();
  };
  return row;
}

$("find-sound").oninput = () => showMatching($("built-in").children, $("find-sound").value);
