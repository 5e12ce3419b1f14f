// Labels are users' text, so they only ever enter the page as text nodes and values.
const $ = (id) => document.getElementById(id);
const shown = new Map();
const corrections = new Map();
let status = null;
let lastColumn = 0;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Rebuilding what has not changed would close an open list, or swallow a tap.
function changed(key, value) {
  const before = shown.get(key);
  shown.set(key, JSON.stringify(value));
  return before !== shown.get(key);
}

function fill(id, choices) {
  if (!changed(id, choices)) return;
  const chosen = $(id).value;
  $(id).replaceChildren(...choices.map(([value, text]) => new Option(text ?? value, value, false, value === chosen)));
}

async function call(method, path, body) {
  const token = String.fromCharCode(...new TextEncoder().encode(localStorage.edgecilToken ?? ""));
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const signal = AbortSignal.timeout(method === "GET" ? 3000 : 30000);
  const response = await fetch(`api/${path}`, { method, headers, signal, body: body && JSON.stringify(body) });
  $("sign-in").hidden = response.status !== 401;
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

async function act(method, path, body) {
  try {
    const answer = await call(method, path, body);
    $("message").textContent = answer.message ?? (answer.undid ? `Undid ${answer.undid}.` : "");
    return answer;
  } catch (error) {
    $("message").textContent = error.message;
  } finally {
    await refresh();
  }
}

function showHealth(healthy, title, problems) {
  Object.assign($("health"), { textContent: title, className: healthy ? "good" : "" });
  if (changed("problems", problems)) $("problems").replaceChildren(...problems.map((text) => element("li", {}, text)));
}

function showStatus() {
  const parts = [...Object.entries(status.sources), ...Object.entries(status.receivers)];
  const problems = parts
    .filter(([, part]) => part.problem || part.warning)
    .map(([name, part]) => `${name}: ${part.problem || part.warning}`);
  showHealth(status.healthy, status.healthy ? "Listening" : "Not hearing", problems);
  document.title = $("name").textContent = status.name;
  fill("source", Object.keys(status.sources).map((name) => [name]));
  const source = status.sources[$("source").value];
  const automatic = source.domain && status.domains.length > 1 ? ` (${source.domain})` : "";
  fill("domain", [["", `default${automatic}`], ["auto"], ...status.domains.map((name) => [name])]);
  if (document.activeElement !== $("domain")) $("domain").value = source.chosen_domain ?? "";
  fill("labels", status.labels.map((label) => [label]));
  fill("threshold-label", [["*", "All labels"], ...status.labels.map((label) => [label])]);
  if (document.activeElement !== $("threshold")) showThreshold();
  const recording = status.lesson.state === "recording";
  $("cancel").hidden = !recording;
  $("teach").querySelector("button").disabled = $("background").disabled = recording;
  if (changed("lesson", status.lesson)) $("message").textContent = status.lesson.message;
}

function showThreshold() {
  $("threshold").value = new Map(Object.entries(status.thresholds)).get($("threshold-label").value) ?? 1;
  $("threshold-value").value = Number($("threshold").value).toFixed(2);
}

async function correct(event, label) {
  if (await act("POST", `events/${event.id}/correction`, { label })) corrections.set(event.id, label ?? "a false alarm");
  await refresh();
}

function askWhatItWas(event) {
  $("real-label").value = $("really").returnValue = "";
  $("really").onclose = () => $("really").returnValue && correct(event, $("real-label").value);
  $("really").showModal();
}

function eventItem(event) {
  const button = (text, onclick) => element("button", { className: "quiet", disabled: !event.id, onclick }, text);
  const length = event.ongoing ? "now" : `${(event.end - event.start).toFixed(1)} s`;
  const time = new Date(event.time).toLocaleTimeString();
  const details = [`${Math.round(100 * event.score)}%`, time, length, event.source].join(" · ");
  const actions = corrections.has(event.id)
    ? [`Marked as ${corrections.get(event.id)}.`]
    : [button("That was wrong", () => correct(event, null)), button("That was really…", () => askWhatItWas(event))];
  const title = [element("strong", {}, event.label), element("small", {}, details)];
  return element("li", {}, ...title, element("div", { className: "row" }, ...actions));
}

async function refresh() {
  try {
    const [latest, events] = await Promise.all([call("GET", "status"), call("GET", "events")]);
    status = latest;
    showStatus();
    if (changed("events", [events, [...corrections]])) $("events").replaceChildren(...events.slice(0, 20).map(eventItem));
  } catch (error) {
    status = null;
    showHealth(false, $("sign-in").hidden ? "No contact" : "Locked", $("sign-in").hidden ? [error.message] : []);
  }
  document.querySelector("main").hidden = !status;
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

async function showLive() {
  if (!status) return;
  const live = await call("GET", `live?source=${encodeURIComponent($("source").value)}`);
  draw(live);
  $("level").textContent = live.level_db === null ? "" : `${Math.round(live.level_db)} dB`;
  const item = ({ label, score }) => element("li", {}, label, element("meter", { value: score }));
  $("top").replaceChildren(...live.top.filter(({ score }) => score >= 0.01).map(item));
}

async function repeat(job, milliseconds) {
  if (!document.hidden) await job().catch(() => {});
  setTimeout(repeat, milliseconds, job, milliseconds);
}

function onSubmit(id, job) {
  $(id).onsubmit = (event) => {
    event.preventDefault();
    job();
  };
}

const teach = (label, takes) => act("POST", "lesson", { label, takes, source: $("source").value });
const setThreshold = (value) => act("PUT", "thresholds", { [$("threshold-label").value]: value });
onSubmit("teach", () => teach($("label").value, Number($("takes").value)));
onSubmit("sign-in", () => {
  localStorage.edgecilToken = $("token").value;
  refresh();
});
$("background").onclick = () => teach(null, 2);
$("cancel").onclick = () => act("DELETE", "lesson");
$("undo").onclick = () => act("POST", "undo");
$("domain").onchange = () => act("PUT", "domain", { source: $("source").value, domain: $("domain").value || null });
$("source").onchange = () => (lastColumn = Infinity);
$("threshold-label").onchange = showThreshold;
$("threshold").oninput = () => ($("threshold-value").value = Number($("threshold").value).toFixed(2));
$("threshold").onchange = () => setThreshold(Number($("threshold").value));
$("threshold-reset").onclick = () => setThreshold(null);
repeat(refresh, 500);
repeat(showLive, 250);
