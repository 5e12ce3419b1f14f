// What was heard, by day, hour, sound and source.
import { attempt, device, notify, press, read, reader, setEnabled, write } from "./device.js";
import { $, element, length } from "./dom.js";
import { keyOf, showEvents, showNews } from "./events.js";
import { ask, fill, quietButton, setText, showRows } from "./widgets.js";
import { counted, dayOf, hourOf, joined } from "./words.js";

const HOUR_MS = 3_600_000;
const PAGE = 50;
const readPage = reader();
const readCounts = reader();
// The chosen time as two dates, of which the second may be null; and an hour that was picked within it.
let span = null;
let hour = null;
// Where each page so far starts. Once the first is shown, its start is fixed too, so that no row moves.
let starts = [];
let next = null;
let listed = [];
let total = 0;
// The events that there were when the list was made.
let known = new Set();

const dateOf = (day) => new Date(day.getTime() - 60_000 * day.getTimezoneOffset()).toISOString().slice(0, 10);
const times = () => (hour === null ? span : [new Date(hour), new Date(hour + HOUR_MS)]);
const show = (job) => attempt($("history-error"), job);

function dayAfter(days) {
  const day = new Date(`${$("day").value || dateOf(new Date())}T00:00`);
  day.setDate(day.getDate() + days);
  return day;
}

function chosenSpan() {
  if ($("period").value === "day") return [dayAfter(0), dayAfter(1)];
  // The device counts hours from the start, which must therefore be a whole hour here.
  const now = new Date();
  const thisHour = now - (now.getMinutes() * 60 + now.getSeconds()) * 1000 - now.getMilliseconds();
  return [new Date($("period").value === "all" ? thisHour % HOUR_MS : thisHour - 23 * HOUR_MS), null];
}

function queryFor([since, until], more) {
  const all = { since: since.toISOString(), until: until?.toISOString(), label: $("history-label").value, source: $("history-source").value };
  return new URLSearchParams(Object.entries({ ...all, ...more }).filter(([, value]) => value));
}

function isSelected(event) {
  const [[since, until], time] = [times(), new Date(event.time)];
  const fits = (field) => [event[field], ""].includes($(`history-${field}`).value);
  return time >= since && !(until && time >= until) && fits("label") && fits("source");
}

export async function enter() {
  hour = null;
  await load();
}

export async function update(hasChanged) {
  if (!span) return;
  showNews($("history-news"), device.events.filter((event) => !known.has(keyOf(event)) && isSelected(event)));
  if (hasChanged) await (listed.length ? showPage() : load());
}

async function load() {
  span = chosenSpan();
  starts = [null];
  known = new Set(device.events.map(keyOf));
  $("day-choice").hidden = $("period").value !== "day";
  showNews($("history-news"), []);
  await Promise.all([showCounts(), showPage()]);
}

async function showPage() {
  const own = starts;
  const answers = await readPage(`history?${queryFor(times(), { start: starts.at(-1), limit: PAGE })}`, "clips");
  if (!answers) return;
  const [page, clips] = answers;
  [listed, next] = [page.events, page.next];
  own[0] ??= listed[0]?.place;
  for (const event of listed) known.add(keyOf(event));
  showEvents($("heard"), listed);
  showPaging();
  showClips(clips);
}

function showPaging() {
  $("paging").hidden = starts.length === 1 && !next;
  setEnabled($("newer"), starts.length > 1);
  setEnabled($("older"), Boolean(next));
  setText($("page-number"), `Page ${starts.length} of ${Math.max(Math.ceil(total / PAGE), starts.length).toLocaleString()}`);
}

function showClips({ enabled, megabytes, days, count }) {
  const on = `On. The audio of each event is kept for ${counted(days, "day")}, up to ${megabytes} MB in all.`;
  const off = "Off, so no audio is kept. Only the configuration file can turn it on, under [clips].";
  setText($("clips"), `${enabled ? on : off} ${enabled || count ? `The device holds ${counted(count, "clip")}.` : ""}`);
  $("delete-clips").hidden = !count;
}

async function showCounts() {
  const answers = await readCounts(`history/counts?${queryFor(span)}`);
  if (!answers) return;
  const [counts] = answers;
  const named = (id, names) => [...new Set([...names, $(id).value])].filter(Boolean).sort();
  fill($("history-label"), [["", "All sounds"], ...named("history-label", [...counts.labels.map((x) => x.label), ...device.status.labels])]);
  const sources = named("history-source", [...counts.sources, ...Object.keys(device.status.sources)]);
  fill($("history-source"), [["", "All sources"], ...sources]);
  $("history-source").parentElement.hidden = sources.length < 2;
  total = hour === null ? counts.total : (counts.hours.find((x) => Date.parse(x.time) === hour)?.count ?? 0);
  setText($("total"), joined(counted(total, "event"), hour !== null && hourOf(hour)));
  showHours(counts.hours);
  showDays(counts.hours);
  const choose = (label) => () => change(() => ($("history-label").value = label));
  const item = (x) => tallyItem(x.label, choose(x.label), joined(counted(x.count, "event"), length(x.seconds)));
  $("labels").replaceChildren(...counts.labels.map(item));
  showPaging();
}

function tallyItem(name, onclick, text) {
  const choose = () => {
    onclick();
    $("total").focus();
  };
  return element("li", {}, quietButton(name, choose), element("small", {}, text));
}

// Of all days together, the hours are those of the clock. Otherwise they are real ones, of which a day may have 25.
function hourCells(hours) {
  if ($("period").value === "all") {
    const cells = Array.from({ length: 24 }, (_, number) => ({ time: +new Date(2001, 0, 1, number), count: 0 }));
    for (const { time, count } of hours) cells[new Date(time).getHours()].count += count;
    return cells;
  }
  const counts = new Map(hours.map(({ time, count }) => [Date.parse(time), count]));
  const starts = Array.from({ length: span[1] ? Math.ceil((span[1] - span[0]) / HOUR_MS) : 24 }, (_, number) => +span[0] + number * HOUR_MS);
  return starts.map((time) => ({ time, count: counts.get(time) ?? 0, canBePicked: true }));
}

function showHours(hours) {
  const cells = hourCells(hours);
  const most = Math.max(1, ...cells.map((cell) => cell.count));
  showRows($("hours"), cells.map((cell) => ({ ...cell, share: cell.count / most })), (cell) => cell.time, hourButton);
}

function hourButton({ time }) {
  const number = element("span");
  const onclick = () => {
    hour = hour === time ? null : time;
    show(load);
  };
  const button = element("button", { onclick }, element("small", {}, hourOf(time)), number);
  button.show = ({ count, share, canBePicked }) => {
    number.textContent = count ? count.toLocaleString([], { notation: "compact" }) : "·";
    Object.assign(button, { disabled: !count || !canBePicked, ariaPressed: String(hour === time) });
    button.ariaLabel = `${hourOf(time)}: ${counted(count, "event")}`;
    button.style.setProperty("--share", `${count ? 10 + 90 * share : 0}%`);
  };
  return button;
}

function showDays(hours) {
  $("days-fold").hidden = $("period").value !== "all";
  const days = new Map();
  for (const { time, count } of hours.toReversed()) {
    const date = dateOf(new Date(time));
    days.set(date, (days.get(date) ?? 0) + count);
  }
  const choose = (date) => () => change(() => ([$("period").value, $("day").value] = ["day", date]));
  $("days").replaceChildren(...[...days].map(([date, count]) => tallyItem(dayOf(`${date}T12:00`), choose(date), counted(count, "event"))));
}

function change(edit) {
  edit?.();
  show(enter);
}

function turn(button, edit) {
  if (button.isOff) return;
  edit();
  setEnabled(button, false);
  show(showPage).then(() => {
    showPaging();
    $("total").scrollIntoView();
    $("total").focus();
  });
}

async function saveCsv() {
  const href = URL.createObjectURL(await read(`history.csv?${queryFor(times())}`));
  element("a", { href, download: `${device.status.name} history.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

$("day").value = dateOf(new Date());
for (const id of ["period", "day", "history-label", "history-source"]) $(id).onchange = () => change();
$("day-before").onclick = () => change(() => ($("day").value = dateOf(dayAfter(-1))));
$("day-after").onclick = () => change(() => ($("day").value = dateOf(dayAfter(1))));
$("history-news").onclick = () => $("history-news").isOff || show(load);
$("older").onclick = () => turn($("older"), () => starts.push(next));
$("newer").onclick = () => turn($("newer"), () => starts.pop());
$("csv").onclick = () => press($("csv"), $("history-error"), saveCsv);
$("delete-clips").onclick = () => ask({
  title: "Delete all clips?",
  text: "Their audio is gone for good. The events stay in the history.",
  confirm: "Delete",
  job: async () => {
    await write("DELETE", "clips");
    notify("The clips were deleted.");
    return $("total");
  },
});
