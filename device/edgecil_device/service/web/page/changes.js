// What was changed, with undo and redo.
import { notify, press, reader, setEnabled, write } from "./device.js";
import { $, element } from "./dom.js";
import { setText } from "./widgets.js";
import { capitalized, momentOf } from "./words.js";

const readChanges = reader();
const offered = { undo: null, redo: null };

export function enter() {}

export async function update(hasChanged) {
  const answers = hasChanged && (await readChanges("changes"));
  if (!answers) return;
  const [{ changes, redo }] = answers;
  offer("undo", changes[0], "Undo takes back");
  offer("redo", redo, "Redo brings back");
  const item = ({ description, time }) => element("li", {}, capitalized(description), element("small", {}, momentOf(time)));
  $("changes").replaceChildren(...changes.map(item));
}

function offer(action, change, lead) {
  offered[action] = change;
  setText($(`${action}-text`), change ? `${lead} ${change.description}.` : `There is nothing to ${action}.`);
  setEnabled($(action), Boolean(change));
}

for (const action of ["undo", "redo"]) {
  // With the id, the device does only what the page has promised.
  $(action).onclick = () => press($(action), $("changes-error"), async () => {
    const { undid, redid } = await write("POST", action, { id: offered[action].id });
    notify(undid ? `Undid ${undid}.` : `Redid ${redid}.`);
  });
}
