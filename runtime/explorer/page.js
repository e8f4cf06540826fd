// Draws the data that page.py collects. Names from the graph only ever become text nodes.
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const view = byId("view");

const ROW_HEIGHT = 18; // as in page.css
const CONTEXT = 2;
const MAX_BOXES = 3000;
const MAX_KERNELS_LISTED = 12;
const [KEPT, REMOVED, ADDED] = [0, 1, 2];
const GAP = -1; // a row that stands for unchanged ones
const TOKENS = new RegExp(
  [
    /(?<op>"[\w.]+"(?=\()|^define\b|^[\w.]+:|(?<=^ +(?:%[\w.]+ = )?)[a-z][\w.]*)/,
    /(?<note>loc\("[^"]*"\))/,
    /(?<string>"[^"]*")/,
    /(?<value>[%@][\w.#]+)/,
    /(?<type>\b(?:tensor|memref)<[^<>]*>|<\d+ x \w+>)/,
  ].map((each) => each.source).join("|"),
  "g",
);

// A row is a line's number and its sign in one integer. A line is [op, owner, text].
const signOf = (row) => row % 3;
const lineOf = (row) => data.lines[Math.floor(row / 3)];
const ownerOf = (row) => data.owners[lineOf(row)[1]];
const isCode = (stage) => stage.ops === null;

const nodes = new Set(data.lines.filter(([op]) => op >= 0).map((line) => data.owners[line[1]]));
data.boxes.forEach((box) => box.nodes.forEach((name) => nodes.add(name)));
nodes.delete("");

// What is shown. It lives in the address, so that links and the back button work.
let state = {};

function go(change) {
  const entries = Object.entries({ ...state, at: "", ...change }).filter(([, value]) => value);
  location.hash = new URLSearchParams(entries);
}

const currentStage = () => data.stages.find((stage) => stage.name === state.stage);
const chosenKernels = () => data.kernels.filter((kernel) => kernel.nodes.includes(state.node));

/** A test for the rows of the chosen node. In LLVM IR and assembly, they are whole functions. */
function marker(stage) {
  const owners = new Set(isCode(stage) ? chosenKernels().map((x) => x.function) : [state.node]);
  return (row) => Boolean(state.node) && row !== GAP && owners.has(ownerOf(row));
}

// Elements

function fill(element, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    if (key === "onclick") element.onclick = value;
    else element.setAttribute(key, value);
  }
  for (const child of children.flat()) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const link = (text, change, style = "") =>
  html("button", { class: style, onclick: () => go(change) }, text);
const say = (text) => view.append(html("p", {}, text));
const shortened = (text, size) => (text.length > size ? "…" + text.slice(1 - size) : text);

function bytes(count) {
  const power = count < 1024 ? 0 : Math.min(3, Math.floor(Math.log2(count) / 10));
  return `${+(count / 1024 ** power).toFixed(1)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

function highlighted(text) {
  const parts = [];
  let end = 0;
  for (const token of text.matchAll(TOKENS)) {
    const kind = Object.keys(token.groups).find((key) => token.groups[key]);
    parts.push(text.slice(end, token.index), html("span", { class: kind }, token[0]));
    end = token.index + token[0].length;
  }
  return [...parts, text.slice(end)];
}

// The frame

function stageRow(stage) {
  const count = (test) => stage.rows.reduce((sum, row) => sum + test(row), 0);
  const [removed, added] = [REMOVED, ADDED].map((sign) => count((row) => signOf(row) === sign));
  const isMarked = marker(stage);
  const idle = !added && !removed && !isCode(stage) && stage !== data.stages[0];
  const change = { stage: stage.name, view: state.view === "changes" ? "changes" : "ir" };
  const cells = [
    html("button", {}, stage.name),
    stage.ms.toFixed(1),
    stage.ops ?? "",
    [
      html("span", { class: "plus" }, added ? `+${added}` : ""),
      html("span", { class: "minus" }, removed ? ` −${removed}` : ""),
    ],
    count((row) => signOf(row) !== REMOVED && isMarked(row)) || "",
  ];
  const style = stage.name === state.stage ? "current" : idle ? "idle" : "";
  const row = cells.map((cell) => html("td", {}, cell));
  return html("tr", { class: style, onclick: () => go(change) }, row);
}

function chosenNode() {
  if (!state.node) return [];
  if (!nodes.has(state.node)) return ["No op of this compilation comes from such a node."];
  const kernels = chosenKernels();
  const links = kernels.slice(0, MAX_KERNELS_LISTED).map((kernel) =>
    html(
      "span",
      {},
      kernel.function,
      link("loops", { view: "ir", stage: "plan-buffers", at: kernel.op }),
      link("LLVM", { view: "ir", stage: "llvm", at: kernel.function }),
      link("assembly", { view: "ir", stage: "asm", at: kernel.function }),
    ),
  );
  if (kernels.length > links.length) links.push(`and ${kernels.length - links.length} more`);
  if (!kernels.length && !data.error) links.push("It has no kernel code of its own.");
  return [html("b", {}, state.node), ...links, link("clear", { node: "" })];
}

// Views

function codeRow(row, isMarked, stage) {
  if (row === GAP) return html("div", { class: "row note" }, "⋯");
  const sign = state.view === "changes" ? signOf(row) : KEPT;
  const style = `row ${["", "removed", "added"][sign]} ${isMarked(row) ? "marked" : ""}`;
  const onclick = () => {
    const kernel = data.kernels.find((each) => each.function === ownerOf(row));
    const node = isCode(stage) ? kernel?.nodes[0] : ownerOf(row);
    if (node && !isMarked(row) && getSelection().isCollapsed) go({ node });
  };
  const attributes = { class: style, "data-sign": " −+"[sign], onclick };
  return html("div", attributes, highlighted(lineOf(row)[2]));
}

/** Only the rows in sight exist, so the length of a listing does not matter. */
function showRows(stage, rows, top) {
  const isMarked = marker(stage);
  const sheet = html("div");
  const code = html("div", { class: "code" }, sheet);
  code.style.height = `${rows.length * ROW_HEIGHT}px`;
  view.append(code);
  const inSight = () => {
    const first = Math.floor(view.scrollTop / ROW_HEIGHT);
    return [first, rows.slice(first, first + Math.ceil(view.clientHeight / ROW_HEIGHT) + 1)];
  };
  view.scrollTop = top;
  const isAsked = (row) => String(isCode(stage) ? ownerOf(row) : lineOf(row)[0]) === state.at;
  const target = rows.findIndex(state.at ? (row) => row !== GAP && isAsked(row) : isMarked);
  if (target >= 0 && (state.at || !inSight()[1].some(isMarked))) {
    view.scrollTop = (target - 4) * ROW_HEIGHT;
  }
  view.onscroll = () => {
    const [first, shown] = inSight();
    sheet.style.top = `${first * ROW_HEIGHT}px`;
    sheet.replaceChildren(...shown.map((row) => codeRow(row, isMarked, stage)));
    code.style.minWidth = `${sheet.offsetWidth}px`;
  };
  view.onscroll();
}

function showIr(top) {
  const stage = currentStage();
  showRows(stage, stage.rows.filter((row) => signOf(row) !== REMOVED), top);
}

function showChanges(top) {
  const stage = currentStage();
  if (isCode(stage) || stage === data.stages[0]) return showIr(top);
  const isEdit = (row) => signOf(row) !== KEPT;
  if (!stage.rows.some(isEdit)) return say(`${stage.name} changed nothing.`);
  const near = (n) => stage.rows.slice(Math.max(n - CONTEXT, 0), n + CONTEXT + 1).some(isEdit);
  const rows = stage.rows.map((row, n) => (near(n) ? row : GAP));
  showRows(stage, rows.filter((row, n) => row !== GAP || rows[n - 1] !== GAP), top);
}

/** Each box goes one level below the lowest that it reads. Gives [level, column] for each. */
function layOut(boxes) {
  const [places, widths] = [[], []];
  for (const box of boxes) {
    const level = box.sources.reduce((low, source) => Math.max(low, places[source][0] + 1), 0);
    widths[level] = (widths[level] ?? 0) + 1;
    places.push([level, widths[level] - 1]);
  }
  return [places, widths];
}

function showGraph() {
  const boxes = data.boxes.slice(0, MAX_BOXES);
  if (!boxes.length) return say("The compilation did not get as far as fuse.");
  const part = boxes.length < data.boxes.length ? ` These are the first ${boxes.length}.` : "";
  say(`The graph after fuse, without constants. Each blue box is a fusion.${part}`);
  const [W, H, ACROSS, DOWN, MARGIN] = [300, 50, 320, 74, 70];
  const [places, widths] = layOut(boxes);
  const corners = places.map(([level, column]) => [MARGIN + column * ACROSS, 4 + level * DOWN]);
  const edge = (from, to) => {
    const [[a, b], [x, y]] = [corners[from], corners[to]];
    const bend = Math.min(a, x) - MARGIN;
    const d = y - b > DOWN && a === x
      ? `M${a},${b + H / 2} C${bend},${b + H} ${bend},${y} ${x},${y + H / 2}`
      : `M${a + W / 2},${b + H} C${a + W / 2},${y} ${x + W / 2},${b + H} ${x + W / 2},${y}`;
    return svg("path", { d });
  };
  const shape = (box, n) => {
    const [x, y] = corners[n];
    const style = box.nodes.includes(state.node) ? "marked" : box.stored ? "" : "plain";
    const tip = [...box.nodes, box.stored && `Stored: ${box.stored}`].join("\n");
    const onclick = () => go({ node: box.nodes[0] });
    const frame = { x, y, width: W, height: H, rx: 6, class: style, onclick };
    const texts = [box.title, box.nodes[0] ?? "", box.type].map((text, k) =>
      svg("text", { x: x + 8, y: y + 15 + 14 * k, class: k ? "note" : "" }, shortened(text, 43)),
    );
    return svg("g", {}, svg("rect", frame, svg("title", {}, tip)), texts);
  };
  const size = { width: Math.max(...widths) * ACROSS + 2 * MARGIN, height: widths.length * DOWN };
  const edges = boxes.flatMap((box, n) => box.sources.map((source) => edge(source, n)));
  view.append(svg("svg", size, edges, boxes.map(shape)));
}

function showFusions() {
  const fusions = data.boxes.filter((box) => box.stored);
  if (!fusions.length) return say("There is no fusion.");
  say("Each fusion ends in a value that is stored. merge-loops may still join some of them.");
  listReasons(fusions, "Why it is stored");
  if (!data.apart.length) return;
  say("merge-loops joins kernels other than contractions, sorts and updates. It left these apart.");
  listReasons(data.apart, "Why it is not merged with its reader");
}

function listReasons(boxes, question) {
  const head = ["Node", "Computes", "Result", question].map((x) => html("th", {}, x));
  const rows = boxes.map((box) => {
    const cells = [link(box.nodes[0] ?? "", { node: box.nodes[0] }), box.title, box.type];
    const style = box.nodes.includes(state.node) ? "marked" : "";
    return html("tr", { class: style }, [...cells, box.stored].map((x) => html("td", {}, x)));
  });
  view.append(html("table", {}, html("tr", {}, head), rows));
}

function showArena() {
  const arena = data.arena;
  if (!arena) return say("The compilation did not get as far as plan-buffers.");
  const slots = arena.slots ? ` Other buffers share ${arena.slots} slots that grow.` : "";
  if (!arena.bytes) return say(`The arena is empty.${slots}`);
  const total = bytes(arena.buffers.reduce((sum, each) => sum + each.bytes, 0));
  say(`${arena.buffers.length} buffers of ${total} in all share ${bytes(arena.bytes)}.${slots}`);
  const [LEFT, TOP] = [76, 10];
  const [W, H] = [Math.max(view.clientWidth - 110, 200), Math.max(view.clientHeight - 100, 200)];
  const [across, down] = [W / Math.max(arena.steps, 1), H / arena.bytes];
  const blocks = arena.buffers.map((each) => {
    const frame = {
      x: LEFT + each.start * across,
      y: TOP + H - (each.offset + each.bytes) * down,
      width: Math.max((each.end - each.start) * across, 1),
      height: Math.max(each.bytes * down, 1),
      class: state.node && each.node === state.node ? "marked" : "",
      onclick: () => go({ node: each.node }),
    };
    return svg("rect", frame, svg("title", {}, `${each.node}\n${each.type}\n${bytes(each.bytes)}`));
  });
  const label = (x, y, text) => svg("text", { x, y, class: "note", "text-anchor": "end" }, text);
  const axes = [
    svg("path", { d: `M${LEFT},${TOP} v${H} h${W}` }),
    ...[0, 0.5, 1].map((k) => label(LEFT - 6, TOP + 4 + H * (1 - k), bytes(arena.bytes * k))),
    label(LEFT + W, TOP + H + 18, `${arena.steps} kernels and copies, in program order →`),
  ];
  view.append(svg("svg", { width: LEFT + W + 10, height: TOP + H + 28 }, axes, blocks));
}

const VIEWS = new Map([
  ["ir", ["IR", showIr]],
  ["changes", ["Changes", showChanges]],
  ["graph", ["Fused graph", showGraph]],
  ["fusions", ["Why not fused", showFusions]],
  ["arena", ["Arena", showArena]],
]);

function render() {
  const old = state;
  state = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  if (!VIEWS.has(state.view)) state.view = "ir";
  if (!currentStage()) state.stage = data.stages[0]?.name;
  const top = old.view === state.view && old.stage === state.stage ? view.scrollTop : 0;
  byId("search").value = state.node ?? "";
  byId("stages").replaceChildren(...data.stages.map(stageRow));
  byId("chosen").replaceChildren(...chosenNode());
  const tab = ([key, [title]]) => link(title, { view: key }, key === state.view ? "current" : "");
  byId("tabs").replaceChildren(...[...VIEWS].map(tab));
  view.onscroll = null;
  view.replaceChildren();
  if (state.stage) VIEWS.get(state.view)[1](top);
  if (!view.onscroll) {
    view.scrollTop = top;
    view.querySelector(".marked")?.scrollIntoView({ block: top ? "nearest" : "center" });
  }
}

document.title = `${data.title} · tfnative`;
byId("title").textContent = data.title;
byId("error").textContent = data.error;
fill(byId("nodes"), {}, [...nodes].map((value) => html("option", { value })));
byId("search").onchange = ({ target: { value } }) => {
  const named = !value || nodes.has(value) ? value : [...nodes].find((x) => x.includes(value));
  go({ node: named ?? value });
};
onhashchange = onresize = render;
render();
