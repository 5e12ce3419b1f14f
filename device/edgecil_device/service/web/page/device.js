// Talking to the device, and what it last said.
import { $ } from "./dom.js";

const READ_MS = 10_000;
const WRITE_MS = 60_000;
// The second half of a double tap comes within this time, however quickly the device has answered the first.
const DOUBLE_TAP_MS = 500;
const NOTICE_MS = 6_000;
const NO_CONTACT = "The device does not answer. Check that it is on, and on the same network.";

export class Locked extends Error {}

// page.js keeps these up to date, and provides `refresh`.
export const device = { status: null, events: [], refresh: null };
let writing = Promise.resolve();
let noticeTimer = null;
// Of the state that the notice speaks of.
let noticeVersion = null;

export async function request(method, path, body) {
  // A header holds bytes, and a token may have any letters.
  const token = String.fromCharCode(...new TextEncoder().encode(localStorage.edgecilToken ?? ""));
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const signal = AbortSignal.timeout(method === "GET" && !path.includes(".csv") ? READ_MS : WRITE_MS);
  let response, content;
  try {
    response = await fetch(`api/${path}`, { method, headers, signal, body: body && JSON.stringify(body) });
    content = await (response.ok && !response.headers.get("content-type").includes("json") ? response.blob() : response.json());
  } catch {
    throw new Error(NO_CONTACT);
  }
  if (!response.ok) throw new (response.status === 401 ? Locked : Error)(content.error);
  return content;
}

export const read = (path) => request("GET", path);

// Changes reach the device in the order in which they were made.
export function write(method, path, body) {
  writing = writing.catch(() => {}).then(() => request(method, path, body));
  return writing;
}

// Gives a `read` whose answer is null once a later one has been shown.
export function reader() {
  let asked = 0;
  let shown = 0;
  return async (...paths) => {
    const own = ++asked;
    const answers = await Promise.all(paths.map(read));
    if (own < shown) return null;
    shown = own;
    return answers;
  };
}

export function notify(text) {
  $("notice").textContent = text;
  clearTimeout(noticeTimer);
  noticeVersion = null;
  if (text) noticeTimer = setTimeout(notify, NOTICE_MS + 30 * text.length, "");
}

// Another phone may have undone what it tells of.
export function dropStaleNotice() {
  if (noticeVersion && noticeVersion !== device.status.state_version) notify("");
}

// Shows a failure in `errorPlace`, and says whether `job` worked.
export async function attempt(errorPlace, job) {
  errorPlace.textContent = "";
  try {
    await job();
    return true;
  } catch (error) {
    errorPlace.textContent = error.message;
    errorPlace.scrollIntoView({ block: "nearest" });
    return false;
  }
}

// A button that is really disabled would lose the keyboard's focus.
export function setEnabled(button, isEnabled) {
  button.isOff = !isEnabled;
  button.ariaDisabled = String(button.isOff || Boolean(button.isBusy));
}

// Runs `job` unless the button is off, or still busy with the last tap. The page is then brought up to date.
export async function press(button, errorPlace, job) {
  if (button.isOff || button.isBusy) return;
  button.isBusy = true;
  setEnabled(button, true);
  const pause = new Promise((resolve) => setTimeout(resolve, DOUBLE_TAP_MS));
  await attempt(errorPlace, job);
  await device.refresh();
  noticeVersion = device.status?.state_version;
  await pause;
  button.isBusy = false;
  setEnabled(button, !button.isOff);
}
