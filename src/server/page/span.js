// The stretch of time that is being looked at.

import { HOUR, MINUTE, addDays, justBefore, newestDay } from "./time.js";

export const MOST_DAYS = 35;
/** Listing transactions sorts their changes, which is too much to do unasked for weeks of a larger table. */
const SMALL_TABLE = 1_000_000;

const lasting = (start, length) => ({ from: start, to: justBefore(Date.parse(start) + length) });

/** What choosing another stretch undoes. */
export const NO_SPAN = {
  minute: null,
  minutes: null,
  from: null,
  through: null,
  revert: null,
  column: null,
  where: null,
};

export function daysShown(table, { until }) {
  const to = until ?? newestDay(table);
  return { from: addDays(to, 1 - MOST_DAYS), to };
}

/** The narrowest choice, as a route's `from` and `to`. */
export function spanOf(table, choices) {
  const { from, through, minute, minutes = 1, hour, day } = choices;
  if (from || through) return { from, to: through };
  if (minute) return lasting(minute, minutes * MINUTE);
  if (hour) return lasting(hour, HOUR);
  if (day) return { from: day, to: day };
  const days = daysShown(table, choices);
  return table.changes > SMALL_TABLE ? { ...days, from: days.to } : days;
}

/** Its ends as the service reads them. */
export const resolved = async ({ table, choices, read }) => (await read("span", spanOf(table, choices))).rows[0];
