import { $, element, length } from "./dom.js";

let ranking = null;
// The one to answer. A new ranking never replaces it, so a key always answers what was seen and heard.
let current = null;
const skipped = [];
// Answers reach the server in the order of the keys.
let saving = Promise.resolve();
let changes = 0;
let isRanking = false;
let speaker = null;
let playing = null;

async function call(method, path, body) {
  const response = await fetch(`api/${path}`, { method, body: body && JSON.stringify(body) }).catch(() => {
    throw new Error("The review has ended. Run the same command to go on from the saved answers.");
  });
  if (!response.ok) throw new Error((await response.json()).error);
  return response;
}

const complain = (error) => ($("problem").textContent = error.message);
const stretchOf = ({ file, start, end }) => ({ file, start, end });
const queryOf = (hit) => new URLSearchParams(stretchOf(hit));
const overlap = (a, b) => Boolean(b) && a.file === b.file && a.start <= b.end && b.start <= a.end;
const isAmong = (hit, others) => others.some((other) => overlap(hit, other));
const waiting = (hits) => hits.filter((hit) => !overlap(hit, current) && !isAmong(hit, ranking.answers));

function picture(hit) {
  const [from, to] = hit.shown;
  const span = element("div", { className: "span" });
  span.style.left = `${(100 * (hit.start - from)) / (to - from)}%`;
  span.style.width = `${(100 * (hit.end - hit.start)) / (to - from)}%`;
  const image = element("img", { loading: "lazy", alt: "Spectrogram", src: `api/picture?${queryOf(hit)}` });
  return element("div", { className: "picture" }, image, span, element("div", { className: "playhead" }));
}

function about(hit) {
  const two = (number) => String(Math.floor(number)).padStart(2, "0");
  const place = `${Math.floor(hit.start / 3600)}:${two((hit.start / 60) % 60)}:${two(hit.start % 60)}`;
  const verdict = { true: "Yes", false: "No", null: "Taken back" }[hit.is_right] ?? `Score ${hit.score.toFixed(2)}`;
  const details = [hit.time?.slice(0, 19).replace("T", " "), length(hit.end - hit.start)].filter(Boolean);
  const where = element("small", {}, `${hit.name} at ${place}`);
  return element("div", { className: "about" }, element("strong", {}, verdict), ` · ${details.join(" · ")}`, where);
}

// A row that is still there keeps its picture, which would otherwise be drawn again.
function fill(id, hits) {
  const pictures = new Map([...$(id).children].map((row) => [row.dataset.stretch, row.firstChild]));
  $(id).replaceChildren(...hits.map((hit) => {
    const button = element("button", { className: "quiet", onclick: () => choose(hit, true) }, "Play");
    const row = element("li", {}, pictures.get(`${queryOf(hit)}`) ?? picture(hit), about(hit), button);
    row.dataset.stretch = queryOf(hit);
    return row;
  }));
}

function fillTable(id, title, tallies) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const max = Math.max(1, ...tallies.map((tally) => tally.hits));
  const rows = tallies.map(({ name, hits, seconds, recorded }) =>
    row("td", [name, hits, element("meter", { max, value: hits }), length(seconds), length(recorded)]));
  $(id).replaceChildren(...(rows.length ? [row("th", [title, "Hits", "", "Lasting", "Recorded"]), ...rows] : []));
}

function show() {
  fill("hits", waiting(ranking.hits));
  fill("near-misses", waiting(ranking.near_misses));
  fill("answers", ranking.answers);
  const yeses = ranking.answers.filter((hit) => hit.is_right).length;
  $("progress").textContent = `${yeses} yes, ${ranking.answers.length - yeses} no`;
  $("hit-count").textContent = `${ranking.hit_count} with no answer, the best first`;
  $("undo").disabled = !ranking.answers.length;
  for (const id of ["yes", "no", "play", "skip"]) $(id).disabled = !current;
}

function choose(hit, shouldPlay) {
  current = hit;
  playing?.stop();
  $("current").replaceChildren(...(hit ? [picture(hit), about(hit)] : ["There is nothing more to answer."]));
  $("current").dataset.stretch = hit ? queryOf(hit) : "";
  show();
  $("current").scrollIntoView({ block: "nearest" });
  if (hit && shouldPlay) play();
}

function next() {
  const queue = [...($("doubtful").checked ? ranking.to_ask : []), ...ranking.hits, ...ranking.near_misses];
  return waiting(queue).find((hit) => !isAmong(hit, skipped)) ?? null;
}

async function play() {
  const hit = current;
  try {
    speaker ??= new AudioContext();
    const response = await call("GET", `audio?${queryOf(hit)}`);
    const buffer = await speaker.decodeAudioData(await response.arrayBuffer());
    if (hit !== current) return;
    playing?.stop();
    playing = new AudioBufferSourceNode(speaker, { buffer });
    playing.connect(speaker.destination);
    playing.start();
    $("current").querySelector(".playhead").animate({ left: ["0%", "100%"] }, 1000 * buffer.duration);
  } catch (error) {
    complain(error);
  }
}

// One request at a time. A ranking that an answer has overtaken is shown, and asked for again.
async function refresh() {
  if (isRanking) return;
  isRanking = true;
  document.body.ariaBusy = "true";
  try {
    let asked;
    do {
      asked = changes;
      await saving;
      const latest = await (await call("GET", `ranking?${new URLSearchParams({ label: $("label").value })}`)).json();
      if (asked === changes) takeUp(latest);
      else if (latest.label === ranking.label) takeUp({ ...latest, answers: ranking.answers });
    } while (asked !== changes);
  } catch (error) {
    complain(error);
  }
  isRanking = false;
  document.body.ariaBusy = "false";
}

function takeUp(latest) {
  if (latest.label !== ranking?.label) {
    $("label").replaceChildren(...latest.labels.map((label) => new Option(label, label, false, label === latest.label)));
    $("name").value = latest.label;
    current = null;
  }
  ranking = latest;
  document.querySelector("main").hidden = false;
  $("answers-file").textContent = ranking.answers_file;
  $("about-times").textContent = ranking.about_times;
  fillTable("by-hour", "Hour", ranking.by_hour);
  fillTable("by-day", "Day", ranking.by_day);
  if (current) show();
  else choose(next(), false);
}

function save(hit, isRight) {
  const body = { ...stretchOf(hit), label: ranking.label, is_right: isRight };
  const others = ranking.answers.filter((other) => !overlap(hit, other));
  ranking.answers = isRight === null ? others : [{ ...hit, is_right: isRight }, ...others];
  $("problem").textContent = "";
  saving = saving.then(() => call("PUT", "answer", body)).catch(complain);
  changes += 1;
  refresh();
}

function answer(isRight) {
  save(current, isRight);
  choose(next(), $("autoplay").checked);
}

$("yes").onclick = () => answer(true);
$("no").onclick = () => answer(false);
$("play").onclick = play;
$("skip").onclick = () => {
  skipped.push(current);
  choose(next(), $("autoplay").checked);
};
$("undo").onclick = () => {
  const [last] = ranking.answers;
  save(last, null);
  choose({ ...last, is_right: null }, false);
};
$("label").onchange = () => {
  $("label").blur();
  changes += 1;
  refresh();
};
$("teach").onsubmit = async (event) => {
  event.preventDefault();
  $("teach").inert = true;
  $("taught").textContent = "Learning…";
  await saving;
  $("taught").textContent = await call("POST", "lesson", { label: ranking.label, name: $("name").value })
    .then(async (response) => `${(await response.json()).message} “edgecil undo” takes it back.`)
    .catch((error) => error.message);
  $("teach").inert = false;
};
$("finish").onclick = async () => {
  await saving;
  await call("POST", "finish").then(() => document.body.replaceChildren("Finished. The results are in the terminal."), complain);
};

const KEYS = { y: "yes", n: "no", " ": "play", s: "skip", u: "undo" };
document.onkeydown = (event) => {
  const id = KEYS[event.key.toLowerCase()];
  const isTaken = event.target.matches("#name, select") || (id === "play" && event.target.matches("input"));
  if (!id || !ranking || isTaken || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  // A key that is held down would answer sounds that nobody has heard.
  if (!event.repeat) $(id)?.click();
};
// Space on a button that was last clicked must not press it again.
document.onkeyup = (event) => {
  if (event.key === " " && event.target.matches("button")) event.preventDefault();
};
refresh();
