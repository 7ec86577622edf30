// Shows the tables, and keeps the chosen one's cards up to date.

import { activity } from "./activity.js";
import { NeedsToken, encode, forgetToken, hasToken, setToken, status, takeTokenFromLink } from "./api.js";
import { plan } from "./plan.js";
import { wall } from "./time.js";
import { versions } from "./versions.js";
import { address, chosen, el, empty, facts, fill, grouped, input, notice, set } from "./view.js";

const POLL = 5000;
/** A live card rests this many times as long as it took, so that an open tab is a small load. */
const REST = 20;

const part = (id) => document.getElementById(id);
const cards = Object.entries({ activity, plan, versions }).map(([id, card]) => {
  const [header, content] = [el("header"), el("div.content")];
  part(id).append(header, content);
  return { ...card, header, content };
});
let rows = null;
let timer;

const ofType = (type) => rows.filter((row) => row.type === type);

async function update(card, table, choices, service) {
  const subject = JSON.stringify([table.table, table.held_at, card.depends(choices)]);
  const isNew = subject !== card.subject;
  const isStale = card.hasFailed || (card.isLive && card.changes !== table.changes);
  if (!isNew && !(isStale && Date.now() >= card.restsUntil)) return;
  if (card.table !== table.table) fill(card.content);
  Object.assign(card, { subject, table: table.table, changes: table.changes, restsUntil: Infinity });
  if (isNew) {
    card.header.replaceChildren(...card.head(table, choices));
    card.content.ariaBusy = "true";
  }
  const began = Date.now();
  let hasFailed = false;
  const body = await card.body(table, choices, service).catch((error) => {
    hasFailed = true;
    return notice("error", error.message);
  });
  if (card.subject !== subject) return;
  Object.assign(card, { hasFailed, restsUntil: Date.now() + REST * (Date.now() - began) });
  fill(card.content, body);
  card.content.ariaBusy = null;
}

const badge = (table) => el(table.state === "live" ? "span.badge" : "span.badge.held", table.state);
const doubts = (table) => ofType("doubt").filter((row) => row.table === table.table);
const warnings = (table) => ofType("warning").filter((row) => row.table === table.table);

function tableLink(table, isChosen) {
  const mark = warnings(table).length > 0 && set(el("span.alarm", "!"), { title: "It has warnings" });
  const element = el("a", el("bdi", table.table), table.state === "live" && mark, badge(table));
  const href = `#${encode({ table: table.table })}`;
  return set(element, { href, ariaCurrent: isChosen ? "page" : null });
}

function summary(table) {
  const count = (it) => it !== "0" && grouped(it);
  return [
    el("h1", el("bdi", table.table), badge(table)),
    facts([
      ["Key", table.key.replaceAll(",", ", ")],
      ["Grain", table.grain],
      ["Changes", grouped(table.changes)],
      ["Late", count(table.late)],
      ["Lost upstream", count(table.lost_events)],
      ["Newest", table.newest && wall(table.newest, table.time_zone)],
      ["Held at", table.held_at && wall(table.held_at, table.time_zone)],
    ]),
    doubts(table).map((row) => notice("error", `In doubt ${row.doubt}`)),
    warnings(table).map((row) => notice("warning", row.warning)),
  ];
}

function show() {
  if (!rows) return;
  const [choices, tables, [service]] = [chosen(), ofType("table"), ofType("service")];
  const table = tables.find((it) => it.table === (choices.table ?? tables[0].table));
  const lags = ofType("partition").flatMap((it) => it.lag ?? []);
  fill(part("tables"), tables.map((it) => tableLink(it, it === table)));
  fill(
    part("service"),
    facts([
      ["Records", grouped(service.records)],
      ["Lag", lags.length > 0 && grouped(lags.reduce((sum, lag) => sum + BigInt(lag), 0n))],
      ["Dead letters", grouped(service.dead_letters)],
    ]),
  );
  const problems = [service.problem, service.backup_problem].filter(Boolean);
  fill(part("problem"), problems.map((problem) => notice("error", problem)));
  document.title = table ? `${table.table} · zipper` : "zipper";
  part("table").hidden = !table;
  if (table) {
    // The first table may be another by the time that a shared URL is opened.
    if (!choices.table) history.replaceState(null, "", address({ table: table.table }));
    fill(part("top"), summary(table));
    cards.forEach((card) => update(card, table, choices, service));
  } else if (tables.length) {
    fill(part("top"), alone("No such table", empty("There is no table ", el("bdi", choices.table), ".")));
  } else {
    fill(part("top"), alone("No tables yet", empty("A table shows here once its first change arrives.")));
  }
}

const alone = (title, ...contents) => el("section.card.alone", el("h1", title), contents);

function askForToken(error) {
  const field = set(input("token", "Token"), { type: "password", required: true, pattern: "\\s*[!-~]+\\s*" });
  const onsubmit = (event) => {
    event.preventDefault();
    setToken(field.value.trim());
    poll();
  };
  const why = notice(hasToken() ? "error" : "plain", error.message);
  forgetToken();
  rows = null;
  cards.forEach((card) => (card.subject = card.table = null));
  ["tables", "service", "problem"].forEach((id) => fill(part(id)));
  part("table").hidden = true;
  part("top").replaceChildren(
    alone("Enter a token", why, set(el("form", field, el("button", "Open")), { onsubmit })),
  );
  field.focus();
}

async function poll() {
  try {
    if (!document.hidden || !rows) {
      ({ rows } = await status());
      show();
    }
  } catch (error) {
    if (error instanceof NeedsToken) return askForToken(error);
    fill(part("problem"), notice("error", error.message));
  }
  clearTimeout(timer);
  timer = setTimeout(poll, POLL);
}

addEventListener("hashchange", () => (takeTokenFromLink() ? poll() : show()));
takeTokenFromLink();
poll();
