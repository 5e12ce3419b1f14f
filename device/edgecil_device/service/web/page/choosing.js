// The question of a first visit: which sounds matter?
import { device, notify, press, read, write } from "./device.js";
import { $, element } from "./dom.js";
import { showMatching } from "./widgets.js";
import { counted } from "./words.js";

// The starter's names, and AudioSet's.
const SUGGESTED = new Set([
  ...["smoke_alarm", "glass_breaking", "crying_baby", "scream", "dog", "door_wood_knock"],
  ...["Smoke detector, smoke alarm", "Fire alarm", "Shatter", "Baby cry, infant cry", "Screaming", "Dog", "Doorbell", "Knock"],
]);
let sounds = [];
let switches = {};

export async function enter() {
  ({ sounds, switches } = await read("sounds"));
  // A model of the user's own has only sounds that matter.
  const suggests = !device.status.has_chosen && sounds.filter(({ label }) => SUGGESTED.has(label)).length > 3;
  const isTicked = (sound) => (suggests ? SUGGESTED.has(sound.label) || sound.examples > 0 : sound.on);
  const choice = (sound) => element("label", { key: sound.label }, element("input", { type: "checkbox", checked: isTicked(sound) }), sound.label);
  $("choices").replaceChildren(...sounds.toSorted((a, b) => isTicked(b) - isTicked(a)).map(choice));
  $("find-choice").value = "";
  $("choices").onchange();
}

export function update() {}

const ticked = () => new Set([...$("choices").children].filter((x) => x.control.checked).map((x) => x.key));

// A sound that has a switch of its own stays in Home Assistant, so those that are left out get none.
function save(button, switchOf, rest, notice) {
  press(button, $("choice-error"), async () => {
    const changes = sounds.map((sound) => [sound.label, switchOf(sound)]);
    const needed = changes.filter(([label, value]) => value !== null || Object.hasOwn(switches, label));
    await write("PUT", "switches", Object.fromEntries([...needed, ["*", rest]]));
    notify(notice);
    location.hash = "now";
  });
}

$("choices").onchange = () => ($("choose").textContent = `Listen for ${counted(ticked().size, "sound")}`);
$("find-choice").oninput = () => showMatching($("choices").children, $("find-choice").value);
$("find-choice").onkeydown = (event) => event.key !== "Enter";
$("choose-all").onclick = () => save($("choose-all"), () => null, true, "It listens for all sounds.");
$("view-choose").onsubmit = (event) => {
  event.preventDefault();
  const chosen = ticked();
  const switchOf = (sound) => (chosen.has(sound.label) || (sound.examples ? false : null));
  save($("choose"), switchOf, false, `It listens for ${counted(chosen.size, "sound")}.`);
};
