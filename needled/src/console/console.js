// The console's views. Every address is relative, so that it works under a proxy's prefix.

import { count, duration, element, heading, hint, readPlan, row, size, table, timings } from "./show.js";

const MOST_SQL_ROWS = 1000;
const MOST_EVENTS = 200;

const $ = (id) => document.getElementById(id);
const site = await (await fetch("ui/site.json")).json();
const running = new Map();
let token = "";
let indexes = [];

// A double would change the digits of a long integer.
function parse(text) {
  const changes = (value, source) => typeof value === "number" && String(value) !== source;
  return JSON.parse(text, (_, value, { source }) => (changes(value, source) ? JSON.rawJSON(source) : value));
}

async function send(path, options) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  const body = parse(await response.clone().text());
  if (body.truncated) return response;
  if (response.status === 401) {
    $("sign-in").hidden = false;
    $("token").focus();
    throw new Error(token ? "The token was refused." : "This listener needs a token.");
  }
  throw new Error(body.message ?? body.error);
}

const ask = async (path, options) => parse(await (await send(path, options)).text());
const lookups = (route, params, signal) => ask(`${site.lookups}/${route}?${new URLSearchParams(params)}`, { signal });
const chosen = () => indexes.find((index) => index.name === $("index").value);

// Runs `work`, stopping the one of the same name before it so that a late answer never replaces a newer one.
async function run(name, work) {
  running.get(name)?.abort();
  const controller = new AbortController();
  running.set(name, controller);
  $("problem").hidden = true;
  try {
    await work(controller.signal);
  } catch (error) {
    if (controller.signal.aborted) return;
    $(`${name}-result`)?.replaceChildren();
    $("problem").textContent = error.message;
    $("problem").hidden = false;
  } finally {
    if (running.get(name) === controller) running.delete(name);
    $("cancel").disabled = !running.has("sql");
    $("tail").textContent = running.has("stream") ? "Stop" : "Start";
  }
}

async function listIndexes(signal) {
  ({ indexes } = await lookups("indexes", {}, signal));
  $("sign-in").hidden = true;
  $("index").replaceChildren(...indexes.map((index) => new Option(index.name, index.name)));
  chooseIndex();
}

function chooseIndex() {
  const { key_columns, secondary_columns, time_column } = chosen();
  const others = secondary_columns.map((name) => new Option(name, name));
  $("by").replaceChildren(new Option(key_columns.join(" || ") || "no key", ""), ...others);
  $("order").disabled = !time_column;
  running.get("lookup")?.abort();
  $("lookup-result").replaceChildren();
  showView();
}

function showView() {
  const links = [...document.querySelectorAll("nav a")];
  const current = links.find((link) => !link.hidden && link.hash === location.hash) ?? links[0];
  for (const link of links) {
    link.ariaCurrent = link === current ? "page" : null;
    $(`${link.hash.slice(1)}-view`).hidden = link !== current || !chosen();
  }
  $("chooser").hidden = current.classList.contains("lake") || !chosen();
  if (current.hash === "#stats" && chosen()) run("stats", showStats);
}

function lookUp(params) {
  return run("lookup", async (signal) => {
    const [answer, plan] = await Promise.all(["query", "explain"].map((route) => lookups(route, params, signal)));
    const { rows, value_count, offset, bytes_ranged } = answer.totals;
    if (value_count === 0) return $("lookup-result").replaceChildren(hint("No row has this key."));
    const turn = (text, to, disabled) =>
      element("button", { className: "quiet", disabled, onclick: () => lookUp({ ...params, offset: to }) }, text);
    const where = `in ${count(plan.files.length, "file")}; ${size(bytes_ranged)} read`;
    const pager = element(
      "div",
      { className: "bar pager" },
      hint(`${offset + 1} to ${offset + rows} of ${count(value_count, "row")} ${where}`),
      turn("Previous", Math.max(0, offset - params.limit), offset === 0),
      turn("Next", offset + rows, offset + rows >= value_count),
    );
    // An object lists names that look like numbers first, so the order comes from the schema.
    const named = Object.keys(answer.rows[0] ?? {});
    const columns = [...new Set([...chosen().schema.map((column) => column.name), ...named])];
    const shown = table(columns, answer.rows.map((values) => columns.map((name) => values[name])));
    $("lookup-result").replaceChildren(pager, shown, ...timings(answer.timings), ...readPlan(plan));
  });
}

async function showStats(signal) {
  const name = chosen().name;
  const [stats, all] = await Promise.all([lookups("stats", { index: name }, signal), lookups("indexes", {}, signal)]);
  const index = all.indexes.find((index) => index.name === name);
  const facts = {
    Files: index.num_files,
    "Index size": size(stats.index_bytes),
    Key: index.key_columns.join(", "),
    "Other keys": index.secondary_columns.join(", "),
    Time: index.time_column,
    Snapshot: index.snapshot,
    Updated: index.updated_at,
    "Last error": index.last_error,
  };
  const known = Object.entries(facts).filter(([, value]) => value != null && value !== "");
  const fragments = stats.fragments.map((it) => [it.fragment_id, it.num_files, it.num_buckets, size(it.bytes), it.created_at]);
  $("stats-result").replaceChildren(
    table(known.map(([label]) => label), [known.map(([, value]) => value)]),
    heading(count(fragments.length, "fragment")),
    table(["Id", "Files", "Buckets", "Size", "Created"], fragments),
    heading(count(index.schema.length, "column")),
    table(["Name", "Type"], index.schema.map((column) => [column.name, column.type])),
  );
}

function runSql(dry_run) {
  return run("sql", async (signal) => {
    $("cancel").disabled = false;
    $("sql-result").replaceChildren();
    const body = JSON.stringify({ query: $("query").value, dry_run, limits: { max_rows_returned: MOST_SQL_ROWS } });
    const response = await send("api/v1/sql", { method: "POST", body, signal });
    const { plan, cost, columns, rows, truncated, stats } = parse(await response.text());
    if (dry_run) {
      const files = `${cost.files_to_scan} of ${count(cost.files_considered, "file")}`;
      return $("sql-result").replaceChildren(hint(`About ${size(cost.estimated_bytes_scanned)} from ${files}`), element("pre", {}, plan));
    }
    const taken = duration(Number(response.headers.get("x-siglake-server-micros")));
    const how = `${count(stats.rows_scanned, "row")} scanned, served by ${stats.served_by.replace("_", " ")}`;
    const summary = `${truncated ? "The first " : ""}${count(rows.length, "row")} in ${taken}; ${how}`;
    $("sql-result").replaceChildren(hint(summary), table(columns, rows));
  });
}

async function tail(signal) {
  $("tail").textContent = "Stop";
  const reader = (await send("ui/stream", { signal })).body.pipeThrough(new TextDecoderStream()).getReader();
  let [seen, rest] = [0, ""];
  $("stream-state").textContent = "Waiting for rows.";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const events = (rest + chunk.value).split("\n\n");
    rest = events.pop();
    const rows = events.filter((event) => event.startsWith("data: "));
    for (const event of rows.slice(-MOST_EVENTS)) {
      const { _index, ...columns } = parse(event.slice("data: ".length));
      $("events").prepend(row([_index, columns]));
    }
    while ($("events").children.length > MOST_EVENTS) $("events").lastChild.remove();
    seen += rows.length;
    if (seen > 0) $("stream-state").textContent = `${count(seen, "row")} so far.`;
    if (events.some((event) => event.startsWith("event: lagged"))) throw new Error("Rows came faster than this page reads.");
  }
  throw new Error("The daemon ended the stream.");
}

function onSubmit(form, act) {
  $(form).onsubmit = (event) => {
    event.preventDefault();
    act();
  };
}

onSubmit("sign-in", () => {
  token = $("token").value.trim();
  $("token").value = "";
  // What is on the page came with the token before, which may be another tenant's.
  running.forEach((controller) => controller.abort());
  ["sql-result", "stats-result", "events"].forEach((id) => $(id).replaceChildren());
  run("indexes", listIndexes);
});
onSubmit("lookup-form", () => {
  const fields = ["index", "key", "by", "order", "limit"].filter((id) => !$(id).disabled && $(id).value);
  lookUp(Object.fromEntries(fields.map((id) => [id, $(id).value])));
});
onSubmit("sql-form", () => runSql(false));
$("query").onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) $("sql-form").requestSubmit();
};
$("show-plan").onclick = () => runSql(true);
$("cancel").onclick = () => running.get("sql")?.abort();
$("tail").onclick = () => (running.has("stream") ? running.get("stream").abort() : run("stream", tail));
$("index").onchange = chooseIndex;
window.onhashchange = showView;

document.querySelectorAll("nav .lake").forEach((link) => (link.hidden = !site.views.includes(link.hash.slice(1))));
showView();
run("indexes", listIndexes);
