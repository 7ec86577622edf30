// What is chosen, which is kept in the URL's fragment.

import { encode } from "./api.js";
import { instant } from "./time.js";

const LISTS = ["key", "transaction", "column"];

/** Only what the page's own links write. A time that a person types goes to the service unread. */
const isInstant = (text) => /^[12]\d{3}-/.test(text) && Date.parse(text) >= 0 && instant(Date.parse(text)) === text;
const isDay = (text) => isInstant(`${text}T00:00:00Z`);
const isCount = (text) => /^[1-9]\d{0,3}$/.test(text);
const CHECKS = {
  view: (text) => ["rows", "diff"].includes(text),
  until: isDay,
  day: isDay,
  hour: isInstant,
  minute: isInstant,
  minutes: isCount,
  limit: isCount,
};

const pairs = () => [...new URLSearchParams(location.hash.slice(1))];
const isBad = ([name, value]) => Object.hasOwn(CHECKS, name) && !CHECKS[name](value);

/** The parts of the address that `chosen` leaves out. */
export const faults = () => pairs().filter(isBad);

export function chosen() {
  const good = pairs().filter((pair) => !isBad(pair));
  const list = (wanted) => [wanted, good.filter(([name]) => name === wanted).map(([, value]) => value)];
  return Object.fromEntries([...good.filter(([, value]) => value), ...LISTS.map(list)]);
}

export const address = (changes) => `#${encode({ ...chosen(), ...changes })}`;
