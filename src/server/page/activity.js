// A table's changes over time: by day, within a day by hour, and within an hour by minute.

import { bursts, columnsHit, sum, total, usualOf } from "./bursts.js";
import { NO_SPAN, MOST_DAYS, daysShown } from "./span.js";
import { HOUR, MINUTE, addDays, clock, dayOf, hoursOf, instant, justBefore, newestDay, shortDay } from "./time.js";
import { counted, el, empty, grouped, link, notes, set } from "./view.js";

const FEWEST_DAYS = 14;
const MOST_COLUMNS = 6;
const LABELS = 6;
/** The minutes that are read on each side of an hour, to see a burst whole. */
const MARGIN = 15;
const KINDS = ["inserts", "updates", "deletes", "other"];

async function days({ table, choices, read }) {
  const [{ from, to }, newest] = [daysShown(table, choices), newestDay(table)];
  const answer = await read("changes", { by: "day", from, to });
  const found = new Map(answer.rows.map((row) => [dayOf(row.time, table.time_zone), row]));
  const all = Array.from({ length: MOST_DAYS }, (_, index) => addDays(from, index)).map((it) => ({
    label: shortDay(it),
    name: it,
    counts: found.get(it),
    isChosen: it === choices.day,
    choice: { ...NO_SPAN, day: it, hour: null },
  }));
  const first = Math.max(all.findIndex(total), 0);
  const later = addDays(to, MOST_DAYS);
  const pager = el(
    "span.pager",
    link("a", { until: addDays(from, -1) }, "‹ earlier"),
    to < newest && link("a", { until: later < newest ? later : null }, "later ›"),
  );
  const slots = all.slice(Math.min(first, MOST_DAYS - FEWEST_DAYS));
  const whole = (run) => ({ from: run[0].name, through: run.at(-1).name });
  return { title: ["By day", pager], slots, known: all.slice(first), whole, answer };
}

async function hours({ table, choices: { day, hour }, read }) {
  const answer = await read("changes", { by: "hour", from: day, to: day });
  const slots = timed(table, answer, hoursOf(day, table.time_zone)).map((slot) => ({
    ...slot,
    isChosen: slot.start === Date.parse(hour),
    choice: { ...NO_SPAN, hour: instant(slot.start) },
  }));
  const whole = (run) => ({ minute: run[0].choice.hour, minutes: 60 * run.length });
  return { title: `${day}, by hour`, slots, known: begun(slots), whole, share: 1 / 24 };
}

async function minutes({ table, choices: { hour, minute, minutes: length = 1 }, read }) {
  const [first, chosen] = [Date.parse(hour) - MARGIN * MINUTE, Date.parse(minute)];
  const starts = Array.from({ length: 60 + 2 * MARGIN }, (_, index) => first + index * MINUTE);
  const answer = await read("changes", { by: "minute", from: instant(first), to: justBefore(starts.at(-1) + MINUTE) });
  const all = timed(table, answer, starts).map((slot) => ({
    ...slot,
    isChosen: slot.start >= chosen && slot.start < chosen + length * MINUTE,
    choice: { ...NO_SPAN, minute: instant(slot.start) },
  }));
  const title = `From ${clock(hour, table.time_zone)}, by minute`;
  const whole = (run) => ({ ...run[0].choice, minutes: run.length });
  return { title, slots: all.slice(MARGIN, -MARGIN), known: begun(all), whole, share: 1 / 60, isFinest: true };
}

const begun = (slots) => slots.filter((slot) => slot.start <= Date.now() || total(slot));

function timed(table, answer, starts) {
  return starts.map((start) => {
    const [name, counts] = [clock(start, table.time_zone), answer.rows.find((row) => Date.parse(row.time) === start)];
    return { start, name, label: name, counts };
  });
}

function bar(slot, most, burst) {
  const counts = { ...slot.counts, other: sum(Object.values(slot.counts?.other ?? {})) };
  const kinds = KINDS.filter((kind) => Number(counts[kind]));
  const parts = kinds.map((kind) => {
    const part = el(`span.${kind}`);
    part.style.flexGrow = counts[kind];
    return part;
  });
  const reverted = Number(counts.reverted) > 0 && el("span.reverted");
  if (reverted) reverted.style.height = `${(100 * counts.reverted) / total(slot)}%`;
  const stack = el("span.stack", parts, reverted);
  stack.style.height = `${(100 * total(slot)) / most}%`;
  const words = [...kinds, ...(reverted ? ["reverted"] : [])].map((kind) => `${kind} ${grouped(counts[kind])}`);
  const title = `${slot.name}: ${words.join(", ") || "no changes"}`;
  const kind = burst ? `a.bar.${burst.isMended ? "mended" : "burst"}` : "a.bar";
  const element = link(kind, slot.choice, total(slot) > 0 && stack);
  return set(element, { title, ariaLabel: title, ariaCurrent: slot.isChosen ? "true" : null });
}

/** A chart is one stop for the Tab key, and the arrows move within it. */
function onkeydown({ key, target, currentTarget: plot }) {
  const next = { ArrowLeft: target.previousElementSibling, ArrowRight: target.nextElementSibling }[key];
  if (next && plot.contains(next)) next.focus();
}

function flag({ slots, changes, reverted, isMended, columns }, choice) {
  const name = [...new Set([slots[0].label, slots.at(-1).label])].join("–");
  const mostly = columns.length > 0 && [", mostly ", el("bdi", columns[0])];
  const fate = reverted > 0 && (isMended ? " · reverted" : ` · ${grouped(reverted)} reverted`);
  return link(`a.flag.${isMended ? "good" : "error"}`, choice, `${name} · ${counted(changes, "change")}`, mostly, fate);
}

function chart({ title, slots, known, whole, isFinest }, usual) {
  const [most, step] = [Math.max(...slots.map(total)), Math.ceil(slots.length / LABELS)];
  if (!most) return el("div.panel", el("h3", title), empty("No changes are retained for this time."));
  const found = bursts(known, usual).filter((burst) => burst.slots.some((it) => slots.includes(it)));
  const tallest = (run) => run.reduce((a, b) => (total(b) > total(a) ? b : a));
  const choice = ({ slots: run }) => ({ ...tallest(run).choice, ...(run.length > 1 && whole(run)) });
  const bars = slots.map((slot) => {
    const burst = found.find((it) => it.slots.includes(slot));
    return bar(burst && isFinest ? { ...slot, choice: choice(burst) } : slot, most, burst);
  });
  const stop = bars.find((it) => it.ariaCurrent) ?? bars[slots.indexOf(tallest(slots))];
  bars.forEach((it) => (it.tabIndex = it === stop ? 0 : -1));
  return el(
    "div.panel",
    el("h3", title),
    set(el("div.plot", el("span.scale", grouped(most)), bars), { onkeydown }),
    el(
      "div.axis",
      slots.map((it, index) => el("span", index % step === 0 && el("span", it.label))),
    ),
    el(
      "p.flags",
      found.map((burst) => flag(burst, choice(burst))),
    ),
  );
}

/** What the narrowest choice holds. */
function columns(levels) {
  const picked = (level) => level.known.filter((it) => it.isChosen);
  const slots = levels.map(picked).findLast((it) => it.length);
  const buckets = (slots ?? levels[0].slots).flatMap((slot) => slot.counts ?? []);
  const hits = columnsHit(buckets);
  const rows = hits.slice(0, MOST_COLUMNS).map(([name, count]) => {
    const meter = el("span.updates");
    meter.style.width = `${(100 * count) / hits[0][1]}%`;
    return el("li", el("bdi", name), el("span.meter", meter), el("span.count", grouped(count)));
  });
  const others = buckets.flatMap((bucket) => Object.keys(bucket.other));
  const summary = [
    ...["insert", "update", "delete"].map((it) => counted(sum(buckets.map((b) => b[`${it}s`])), it)),
    ...new Set(others),
  ];
  const name = slots ? [...new Set([slots[0].name, slots.at(-1).name])].join("–") : "all these days";
  return el(
    "div.columns.panel",
    el("h3", `Columns hit, ${name}`),
    el("p.muted", summary.join(" · ")),
    hits.length ? el("ul.hits", rows) : empty("No update changed a column."),
    hits.length > MOST_COLUMNS && el("p.muted", `and ${hits.length - MOST_COLUMNS} more`),
  );
}

export const activity = {
  depends: ({ until, day, hour, minute, minutes }) => [until, day, hour, minute, minutes],

  head: () => [
    el("h2", "Changes over time", el("span.muted", "Choose a bar to look closer")),
    el(
      "ul.legend",
      [...KINDS, "reverted"].map((kind) => el("li", el(`span.${kind}`), kind)),
    ),
  ],

  async body(context) {
    const { day, hour } = context.choices;
    const wanted = [days, day && hours, hour && minutes].filter(Boolean);
    const levels = await Promise.all(wanted.map((level) => level(context)));
    let usual = 0;
    // A day or an hour that has only just begun is judged by the chart before it.
    const charts = levels.map((it) => chart(it, (usual = usualOf(it.known) ?? usual * (it.share ?? 0))));
    return [notes(context.table, levels[0].answer), el(`div.panels.of-${levels.length}`, charts, columns(levels))];
  },
};
