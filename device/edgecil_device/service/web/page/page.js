// Keeps the page in step with the device: its health, signing in, and the view that is open.
import * as changes from "./changes.js";
import * as choose from "./choosing.js";
import { Locked, device, dropStaleNotice, notify, press, reader } from "./device.js";
import { $, element } from "./dom.js";
import * as history from "./history.js";
import * as now from "./now.js";
import * as sounds from "./sounds.js";
import * as teaching from "./teaching.js";
import { fill, hasChanged } from "./widgets.js";

// A view has `enter()`, and `update(hasChanged)`, which says whether the state or the events have.
const VIEWS = new Map(Object.entries({ now, history, sounds, changes, choose }));
const RECEIVERS = { state: "Storage", broker: "MQTT", "ends topic": "MQTT", webhook: "The webhook", log: "The event log", clips: "Clips" };
const readStatus = reader();
let view = null;
// What the view has shown.
let version = null;

function showHealth(chips, problems) {
  const chip = ([kind, text]) => element("span", { className: `chip ${kind}` }, text);
  if (hasChanged($("health"), chips)) $("health").replaceChildren(...chips.map(chip));
  if (hasChanged($("problems"), problems)) $("problems").replaceChildren(...problems.map((text) => element("li", {}, text)));
}

function showStatus(status) {
  const sources = Object.entries(status.sources).sort(([, a], [, b]) => a.healthy - b.healthy);
  const receivers = Object.entries(status.receivers).filter(([, receiver]) => receiver.problem);
  const chips = sources.map(([name, { healthy }]) => (healthy ? ["good", `${name}: listening`] : ["bad", `${name}: not hearing`]));
  const problems = [
    ...sources.filter(([, x]) => x.problem || x.warning).map(([name, x]) => `${name}: ${x.problem || x.warning}`),
    ...receivers.map(([name, x]) => `${RECEIVERS[name] ?? name}: ${x.problem}`),
  ];
  if (!status.healthy && sources.every(([, source]) => source.healthy)) chips.unshift(["bad", status.problem]);
  chips.push(...[...new Set(receivers.map(([name]) => RECEIVERS[name] ?? name))].map((name) => ["warn", `${name}: problem`]));
  if (!status.labels.length) chips.push(["warn", "Every sound is off"]);
  if (status.lesson.state === "recording") chips.push(["warn", `Lesson on ${status.lesson.source}`]);
  if (status.keeps_clips) chips.push(["warn", "Keeps audio clips"]);
  showHealth(chips, problems);
  document.title = $("name").textContent = status.name;
  fill($("known-labels"), status.labels);
}

function showSignedIn(isSignedIn) {
  const wasAsking = !$("sign-in").hidden;
  $("sign-in").hidden = isSignedIn;
  $("views").hidden = document.querySelector("nav").hidden = !isSignedIn;
  $("sign-out").hidden = !localStorage.edgecilToken;
  if (!isSignedIn && !wasAsking) $("token").focus();
}

async function showView() {
  const asked = location.hash.slice(1);
  const name = VIEWS.has(asked) ? asked : device.status.has_chosen ? "now" : "choose";
  const latest = JSON.stringify([device.status.state_version, device.events]);
  const isNew = view !== VIEWS.get(name);
  if (isNew) {
    view = VIEWS.get(name);
    for (const other of VIEWS.keys()) $(`view-${other}`).hidden = other !== name;
    for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
    scrollTo(0, 0);
  }
  const own = view;
  try {
    if (isNew) await own.enter();
    await own.update(isNew || latest !== version);
    version = latest;
  } catch (error) {
    // It starts afresh once the device answers.
    if (isNew) view = null;
    throw error;
  }
}

async function refresh() {
  try {
    const answers = await readStatus("status", "events");
    if (!answers) return;
    [device.status, device.events] = answers;
    showSignedIn(true);
    dropStaleNotice();
    teaching.update();
    await showView();
    showStatus(device.status);
  } catch (error) {
    if (error instanceof Locked) {
      showSignedIn(false);
      showHealth([["", "Locked"]], []);
    } else {
      showHealth([["bad", "No contact"]], [error.message]);
    }
  }
}

// After a tap, the view is read again even if the latest events look the same.
device.refresh = () => {
  version = null;
  return refresh();
};

async function repeat(job, milliseconds) {
  if (!document.hidden) await job();
  setTimeout(repeat, milliseconds, job, milliseconds);
}

$("sign-in").onsubmit = (event) => {
  event.preventDefault();
  press($("sign-in").querySelector("button"), $("sign-in-error"), async () => {
    localStorage.edgecilToken = $("token").value.trim();
    try {
      await readStatus("status");
      $("token").value = "";
    } catch (error) {
      localStorage.removeItem("edgecilToken");
      throw error instanceof Locked ? new Error("That token is wrong.") : error;
    }
  });
};
$("sign-out").onclick = () => {
  localStorage.removeItem("edgecilToken");
  location.reload();
};
document.querySelector("nav").onclick = () => notify("");
addEventListener("hashchange", () => device.status && showView().catch(refresh));
// A phone that comes out of a pocket shows the latest at once.
document.addEventListener("visibilitychange", () => {
  if (document.hidden) return;
  if (view === now) view = null;
  refresh();
});
repeat(refresh, 500);
repeat(() => view === now && !$("views").hidden && now.showLive().catch(() => {}), 250);
