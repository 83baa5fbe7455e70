// Turning answers into elements. Text only ever enters the page as text nodes.

const LONG_TEXT = 80;
const MOST_FILES = 50;
const STAGES = {
  index_lookup: "index",
  metadata_resolve: "page maps",
  ranged_read: "reads",
  decode_extract: "decoding",
};

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const hint = (text) => element("p", { className: "hint" }, text);
export const heading = (text) => element("h2", {}, text);
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
export const duration = (micros) => (micros < 1000 ? `${micros} µs` : `${(micros / 1000).toFixed(1)} ms`);

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return power ? `${(bytes / 1024 ** power).toFixed(1)} ${"KMGT"[power - 1]}iB` : `${bytes} B`;
}

export function row(values) {
  const cells = values.map((value) => {
    const text = typeof value === "string" ? value : JSON.stringify(value ?? null);
    const className = value == null ? "null" : text.length > LONG_TEXT ? "long" : "";
    return element("td", { className }, text);
  });
  return element("tr", {}, ...cells);
}

export function table(columns, rows) {
  const head = element("thead", {}, element("tr", {}, ...columns.map((name) => element("th", {}, name))));
  return element("div", { className: "scroll" }, element("table", {}, head, element("tbody", {}, ...rows.map(row))));
}

// A bar that stands for `total`, with each of `marks` at its place on it.
function track(total, marks) {
  const drawn = marks.map(({ kind, start, length, title }) => {
    const mark = element("i", { className: kind, title });
    mark.style.left = `min(${(100 * start) / total}%, 100% - 2px)`;
    mark.style.width = `${(100 * length) / total}%`;
    return mark;
  });
  return element("div", { className: "track" }, ...drawn);
}

function legend(entries) {
  const items = entries.map(([kind, text]) => element("span", {}, element("i", { className: kind }), text));
  return element("div", { className: "legend" }, ...items);
}

export function timings(taken) {
  let start = 0;
  const marks = Object.entries(STAGES).map(([kind, name]) => {
    const length = taken[`${kind}_us`];
    start += length;
    return { kind, start: start - length, length, title: `${name} ${duration(length)}` };
  });
  const bar = track(Math.max(taken.total_us, start, 1), marks);
  return [heading(`Time: ${duration(taken.total_us)}`), bar, legend(marks.map((mark) => [mark.kind, mark.title]))];
}

function fileMap(file, reads) {
  const bytes = reads.reduce((sum, read) => sum + read.length, 0);
  const marks = reads.map(({ column, part, offset, length }) => ({
    kind: part,
    start: offset,
    length,
    title: `${column}, ${part}: ${size(length)} at byte ${offset.toLocaleString("en")}`,
  }));
  const share = `${count(reads.length, "range")}, ${size(bytes)} of ${size(reads[0].file_size)}`;
  const caption = element("p", {}, element("span", {}, file), element("span", {}, share));
  return element("div", { className: "file" }, caption, track(reads[0].file_size, marks));
}

export function readPlan(plan) {
  const files = [...Map.groupBy(plan.reads, (read) => read.file)];
  if (files.length === 0) return [];
  const parts = [...new Set(plan.reads.map((read) => read.part))];
  return [
    heading(`Read plan: at most ${size(plan.estimated_bytes)} from ${count(files.length, "file")}`),
    ...files.slice(0, MOST_FILES).map(([file, reads]) => fileMap(file, reads)),
    ...(files.length > MOST_FILES ? [hint(`And ${count(files.length - MOST_FILES, "more file")}.`)] : []),
    legend(parts.map((part) => [part, part === "dictionary" ? "dictionary (a disk reads only the blocks it needs)" : part])),
  ];
}
