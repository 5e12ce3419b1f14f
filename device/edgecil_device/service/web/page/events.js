// A list of events, each of which can be heard and corrected.
import { device, notify, press, read, setEnabled, write } from "./device.js";
import { element, length } from "./dom.js";
import { ask, errorPlace, quietButton, setText, showRows } from "./widgets.js";
import { clockOf, counted, dayOf, joined } from "./words.js";

const player = new Audio();

export const keyOf = (event) => `${event.id} ${Date.parse(event.time)} ${event.label}`;

export function showEvents(list, events) {
  const withDays = events.flatMap((event, index) => {
    const day = dayOf(event.time);
    return index && day === dayOf(events[index - 1].time) ? [event] : [{ day, index }, event];
  });
  const keyOfRow = (item) => (item.day ? `${item.day} ${item.index}` : keyOf(item));
  showRows(list, withDays, keyOfRow, (item) => (item.day ? element("li", { className: "day" }, item.day) : eventRow()));
}

// New events wait behind this button. If they pushed the rows down, a tap would land on another.
export function showNews(button, events) {
  setEnabled(button, events.length > 0);
  const [latest] = events;
  setText(button, latest ? `Show ${counted(events.length, "new event")}: ${latest.label}` : "No new events");
}

async function play(event) {
  const clip = await read(`clips/${event.id}`);
  URL.revokeObjectURL(player.src);
  player.src = URL.createObjectURL(clip);
  await player.play().catch(() => {
    throw new Error("The browser would not play it. Try once more.");
  });
}

async function correct(event, label) {
  const taught = await write("POST", `events/${event.id}/correction`, { label });
  notify(label ? taught.message : `Marked as a false alarm. Sounds like it will no longer count as ${event.label}.`);
}

async function takeBack(event) {
  await write("DELETE", `lessons/${event.correction.lesson}`);
  notify("The correction was taken back.");
}

function lengthOf(event) {
  if (event.ongoing) return "sounding";
  const seconds = event.seconds === undefined ? event.end - event.start : event.seconds;
  return seconds === null ? "length unknown" : length(seconds);
}

function eventRow() {
  let event = null;
  const [label, time, details] = ["strong", "time", "small"].map((tag) => element(tag));
  const error = errorPlace();
  const button = (text, job) => quietButton(text, (click) => press(click.currentTarget, error, job));
  const listen = button("Play", () => play(event));
  const wrong = button("", () => (event.correction ? takeBack(event) : correct(event, null)));
  const really = quietButton("That was really…", () => ask({
    title: "That was really…",
    text: `It was heard as ${event.label} at ${clockOf(event.time)}.`,
    name: "",
    confirm: "Learn it",
    job: (name) => correct(event, name),
  }));
  const discard = button("Delete clip", async () => {
    await write("DELETE", `clips/${event.id}`);
    notify("The clip was deleted.");
  });
  const tooOld = element("p", { className: "hint" }, "It can no longer be corrected. Only the latest 200 events can.");
  const summary = element("summary", {}, label, time, details);
  const actions = element("div", { className: "row" }, listen, wrong, really, discard);
  const row = element("li", {}, element("details", {}, summary, element("div", { className: "more" }, actions, tooOld, error)));

  row.show = (latest) => {
    event = latest;
    const { correction } = event;
    const verdict = correction && `Marked as ${correction.label ?? "a false alarm"}`;
    setText(label, event.label);
    setText(time, clockOf(event.time));
    setText(details, joined(verdict, lengthOf(event), event.source, `score ${event.score.toFixed(2)}`));
    setText(wrong, correction ? "Take that back" : "That was wrong");
    summary.classList.toggle("corrected", Boolean(correction) && correction.label !== event.label);
    tooOld.hidden = Boolean(event.id) && event.correctable !== false;
    really.hidden = !tooOld.hidden;
    wrong.hidden = !tooOld.hidden && !correction;
    for (const own of [listen, discard]) {
      own.hidden = !event.clip && !device.status.keeps_clips;
      setEnabled(own, Boolean(event.clip));
    }
  };
  return row;
}
