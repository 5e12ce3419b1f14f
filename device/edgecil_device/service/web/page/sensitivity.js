// A slider for how readily a sound is reported.
import { press, setEnabled, write } from "./device.js";
import { element } from "./dom.js";
import { hasChanged, quietButton } from "./widgets.js";
import { capitalized } from "./words.js";

const MEANINGS = {
  "very low": "Only the clearest sounds count, so many are missed.",
  low: "Fewer false alarms, but more sounds are missed under noise.",
  normal: "The balance that suits most homes.",
  high: "More sounds are found under noise, with more false alarms.",
  "very high": "The fewest are missed. A busy room will raise many false alarms.",
};

// A threshold from the configuration or the API may lie between the steps.
export function sensitivityText({ sensitivity, threshold }, sensitivities) {
  const exact = sensitivities[sensitivity] === threshold ? "" : ` (threshold ${threshold})`;
  return threshold === 1 ? "never reported (threshold 1)" : `${sensitivity} sensitivity${exact}`;
}

// `save(control, job)` runs a change. `show(sound)` on the result takes what the device has now.
export function sensitivityControl(label, title, sensitivities, error, save) {
  const names = Object.keys(sensitivities);
  const setThreshold = (threshold) => write("PUT", "thresholds", { [label]: threshold });
  const slider = element("input", { type: "range", min: 0, max: names.length - 1, ariaLabel: `Sensitivity of ${title}` });
  const meaning = element("p");
  const reset = quietButton("Back to the default", () => press(reset, error, () => setThreshold(null)));
  const ends = element("div", { className: "ends hint" }, element("span", {}, "Fewer false alarms"), element("span", {}, "Fewer misses"));

  slider.oninput = () => {
    const name = names[slider.value];
    slider.ariaValueText = name;
    meaning.replaceChildren(element("strong", {}, `${capitalized(name)}. `), MEANINGS[name]);
  };
  slider.onchange = () => {
    const threshold = sensitivities[names[slider.value]];
    save(slider, () => setThreshold(threshold));
  };
  function show(sound) {
    setEnabled(reset, sound.is_set);
    // A finger may be resting on it.
    if (slider.saving || !hasChanged(slider, sound.threshold)) return;
    slider.value = names.indexOf(sound.sensitivity);
    slider.oninput();
  }
  return { parts: [slider, ends, meaning], reset, show };
}
