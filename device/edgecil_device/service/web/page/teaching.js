// A lesson from a live source.
import { attempt, device, press, write } from "./device.js";
import { $ } from "./dom.js";
import { fillWithSources, nameIn, setText } from "./widgets.js";

const BACKGROUND_TAKES = 2;
let isBackground = false;
// Whether the dialog shows a lesson's progress, and not the form.
let isFollowing = false;
let wasRecording = false;

const isRecording = () => device.status.lesson.state === "recording";

// A label of null is the background.
export function teach(label) {
  open(label);
  isFollowing = false;
  update();
  (label === "" ? $("lesson-label") : $("lesson-start")).focus();
}

function open(label) {
  isBackground = label === null;
  $("lesson-title").textContent = isBackground ? "Teach the background" : label ? `Teach ${label}` : "Teach a sound";
  $("lesson-hint").textContent = isBackground
    ? "It listens for ten seconds, and learns to ignore what it hears. Make none of the sounds that matter."
    : "Make the sound each time that you are asked, near the microphone. The takes are not kept as audio.";
  $("lesson-label").value = label ?? "";
  $("lesson-label").parentElement.hidden = label !== "";
  $("takes").parentElement.hidden = isBackground;
  $("lesson-error").textContent = "";
  if (!$("lesson").open) $("lesson").showModal();
}

export function update() {
  const { lesson } = device.status;
  // It may have been started before a reload, or on another phone.
  if (isRecording() && !wasRecording && !$("lesson").open) open(lesson.label);
  wasRecording = isRecording();
  isFollowing ||= isRecording();
  const mayStart = !isFollowing || lesson.state === "failed";
  if (!mayStart && $("lesson").open && document.activeElement !== $("lesson-close")) $("lesson-close").focus();
  $("lesson-form").hidden = $("lesson-start").hidden = !mayStart;
  fillWithSources($("lesson-source"));
  setText($("prompt"), isFollowing ? lesson.message : "");
  setText($("lesson-close"), isRecording() || !isFollowing ? "Cancel" : "Close");
}

$("lesson-form").onsubmit = (event) => {
  event.preventDefault();
  press($("lesson-start"), $("lesson-error"), async () => {
    const label = isBackground ? null : nameIn($("lesson-label"));
    const takes = isBackground ? BACKGROUND_TAKES : Number($("takes").value);
    device.status.lesson = await write("POST", "lesson", { label, takes, source: $("lesson-source").value });
    update();
  });
};
$("lesson-close").onclick = (click) => {
  // It may have taken the place of Start between the halves of a double tap.
  if (isRecording() && $("lesson-start").isBusy && click.detail) return;
  if (isRecording()) attempt($("lesson-error"), () => write("DELETE", "lesson"));
  else $("lesson").close();
};
$("teach-background").onclick = () => teach(null);
for (const button of document.querySelectorAll(".teach")) button.onclick = () => teach("");
