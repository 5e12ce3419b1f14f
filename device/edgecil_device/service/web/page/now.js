// What is sounding, and the latest events.
import { attempt, device, read, write } from "./device.js";
import { $, element } from "./dom.js";
import { keyOf, showEvents, showNews } from "./events.js";
import { fill, fillWithSources, hasChanged, setText } from "./widgets.js";

const LISTED = 10;
let listed = [];
let lastColumn = 0;

export function enter() {
  listed = device.events.slice(0, LISTED);
  lastColumn = Infinity;
}

export function update() {
  fillWithSources($("source"));
  showSounding();
  showRoom();
  if (!listed.length) listed = device.events.slice(0, LISTED);
  const latest = new Map(device.events.map((event) => [keyOf(event), event]));
  listed = listed.map((event) => latest.get(keyOf(event)) ?? event);
  showEvents($("latest"), listed);
  const known = device.events.findIndex((event) => listed.includes(event));
  showNews($("latest-news"), known < 0 ? device.events : device.events.slice(0, known));
}

function showSounding() {
  const sources = Object.entries(device.status.sources);
  const named = (label, source) => (sources.length > 1 ? `${label} (${source})` : label);
  const sounds = sources.flatMap(([source, { sounding }]) => sounding.map((label) => named(label, source)));
  const silence = sources.some(([, source]) => source.healthy) ? "Nothing to report" : "It hears nothing";
  setText($("sounding"), sounds.join(", ") || silence);
  $("sounding").classList.toggle("nothing", !sounds.length);
}

function showRoom() {
  const { domains, sources } = device.status;
  const { domain, chosen_domain: chosen } = sources[$("source").value];
  $("room-choice").hidden = domains.length < 2;
  fill($("room"), [["", `Default${!chosen && domain ? ` (now ${domain})` : ""}`], ["auto", "Recognize it by ear"], ...domains]);
  if (hasChanged($("room-choice"), [$("source").value, chosen])) $("room").value = chosen ?? "";
}

function draw({ column, spectrogram }) {
  const canvas = $("spectrogram");
  const context = canvas.getContext("2d");
  const steps = column < lastColumn ? canvas.width : column - lastColumn;
  lastColumn = column;
  context.globalCompositeOperation = "copy";
  context.drawImage(canvas, -steps, 0);
  context.globalCompositeOperation = "source-over";
  spectrogram.forEach((levels, x) => levels.forEach((level, y) => {
    context.fillStyle = `hsl(${270 + 0.6 * level} 85% ${level / 3.6}%)`;
    context.fillRect(canvas.width - spectrogram.length + x, canvas.height - 1 - y, 1, 1);
  }));
}

export async function showLive() {
  const live = await read(`live?${new URLSearchParams({ source: $("source").value })}`);
  draw(live);
  setText($("level"), live.level_db === null ? "" : `Level ${Math.round(live.level_db)} dB`);
  const item = ({ label, score }) => element("li", {}, element("span", {}, label), element("meter", { value: score, ariaLabel: label }));
  $("top").replaceChildren(...live.top.filter(({ score }) => score >= 0.01).map(item));
}

$("latest-news").onclick = () => {
  listed = device.events.slice(0, LISTED);
  update();
};
$("source").onchange = () => {
  lastColumn = Infinity;
  showRoom();
};
$("room").onchange = async () => {
  await attempt($("room-error"), () => write("PUT", "domain", { source: $("source").value, domain: $("room").value || null }));
  hasChanged($("room-choice"), null);
  device.refresh();
};
