// Numbers and times as people say them, in the reader's own time zone.
const CLOCK = new Intl.DateTimeFormat([], { timeStyle: "medium" });
const DAY = new Intl.DateTimeFormat([], { dateStyle: "full" });
const MOMENT = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "short" });
const HOUR = new Intl.DateTimeFormat([], { hour: "numeric" });

export const clockOf = (time) => CLOCK.format(new Date(time));
export const dayOf = (time) => DAY.format(new Date(time));
export const momentOf = (time) => (time ? MOMENT.format(new Date(time)) : "");
export const hourOf = (time) => HOUR.format(new Date(time));
export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
export const capitalized = (text) => text[0].toUpperCase() + text.slice(1);
export const joined = (...parts) => parts.filter(Boolean).join(" · ");
