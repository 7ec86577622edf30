// Instants in a table's time zone. Days are texts such as 2024-03-02.

export const MINUTE = 60_000;
export const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;

const formats = new Map();

/** As "2024-03-02 14:02:17". */
export function wall(time, zone) {
  if (!formats.has(zone)) {
    const options = { timeZone: zone, dateStyle: "short", timeStyle: "medium" };
    formats.set(zone, new Intl.DateTimeFormat("sv-SE", options));
  }
  return formats.get(zone).format(new Date(time));
}

/** With the fraction that `text` has, which a Date would cut to milliseconds. */
export const exact = (text, zone) => wall(text, zone) + (text.match(/\.\d+/)?.[0] ?? "");

/** With the zone's offset too, so that the service reads it back as the same instant. */
export function zoned(text, zone) {
  const parts = new Intl.DateTimeFormat("en-US", { timeZone: zone, timeZoneName: "longOffset" }).formatToParts(
    new Date(text),
  );
  return exact(text, zone) + (parts.at(-1).value.replace("GMT", "") || "Z");
}

/** A message of the service's, with its instants on the zone's clocks. Quoted ones are what was typed. */
export const inZone = (message, zone) =>
  message.replace(/(?<!")\d{4}-\d\d-\d\dT[\d:.]+Z/g, (it) => (Date.parse(it) ? exact(it, zone) : it));

/** The service knows some zones that a browser does not. */
export function usable(zone) {
  try {
    return wall(0, zone) && zone;
  } catch {
    return "UTC";
  }
}

export const dayOf = (time, zone) => wall(time, zone).slice(0, 10);
export const newestDay = (table) => dayOf(table.newest ?? Date.now(), table.time_zone);
export const clock = (time, zone) => wall(time, zone).slice(11, 16);
export const instant = (time) => new Date(time).toISOString().replace(".000", "");
export const addDays = (day, days) => instant(Date.parse(day) + days * DAY).slice(0, 10);

/** The microsecond before, since the end of a span is part of it. */
export const justBefore = (time) => new Date(time - 1).toISOString().replace("Z", "999Z");

export const shortDay = (day) =>
  new Date(day).toLocaleDateString("en-US", { timeZone: "UTC", month: "short", day: "numeric" });

/** The starts of the whole UTC hours that a day touches: 23 to 25 of them. */
export function hoursOf(day, zone) {
  const around = Array.from({ length: 72 }, (_, hour) => Date.parse(day) - DAY + hour * HOUR);
  return around.filter((start) => [start, start + HOUR - 1].some((it) => dayOf(it, zone) === day));
}
