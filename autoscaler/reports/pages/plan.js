
// The map of the nodes: a card for each while they are few, and else a tile, with its card on hover or focus.
const MOST_CARDS = 48;
const MOST_CELLS = 16;
const MOST_RUNNING = 8;
const PARTS = ["used", "planned", "freed", "stranded", "free"];

const { resources, nodes } = JSON.parse(document.getElementById("map-data").textContent);
const [map, show, resource] = ["map", "show", "resource"].map((id) => document.getElementById(id));
const controls = document.querySelector("#nodes .controls");
const tip = document.body.appendChild(Object.assign(document.createElement("div"), { id: "tip", hidden: true }));
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const SHOWN = {
  "": () => true,
  stranded: (node) => node.amounts.some((amount) => amount?.stranded),
  planned: (node) => node.planned.length > 0,
  unusable: (node) => node.state !== "ready",
};
let shown = [];

// Strings go in through `append`, which never reads them as markup.
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function bar({ parts }, device) {
  if (device && sum(parts) <= MOST_CELLS) {
    const cells = PARTS.flatMap((part, i) => Array.from({ length: parts[i] }, () => element("i", part)));
    return element("div", "bar cells", ...cells);
  }
  const pieces = PARTS.map((part) => element("i", part));
  pieces.forEach((piece, i) => (piece.style.width = `${(100 * parts[i]) / sum(parts)}%`));
  return element("div", "bar", ...pieces);
}

function card(node) {
  const usable = node.state === "ready";
  const stranded = sum(node.amounts.map((amount) => amount?.stranded ?? 0));
  const remark = usable ? element("span", "stuck", stranded ? `${stranded} stranded` : "") : element("span", "muted", node.state);
  const made = element("div", usable ? "node" : "node unusable", element("p", "", element("span", "name", node.name), remark));
  if (node.model) made.append(element("p", "muted model", node.model));
  node.amounts.forEach((amount, i) => {
    if (!amount) return;
    made.append(element("p", "muted", resources[i].name, element("span", "figure", amount.free)), bar(amount, resources[i].device));
  });
  const running = node.running.slice(0, MOST_RUNNING);
  made.append(...running.map(([name, held]) => element("p", "running", name, element("span", "figure muted", held))));
  if (node.running.length > MOST_RUNNING) made.append(element("p", "muted", `and ${node.running.length - MOST_RUNNING} more`));
  made.append(...node.planned.map((pods) => element("p", "grow", pods)));
  return made;
}

function tile(node, position) {
  const amount = node.amounts[resource.selectedIndex];
  const made = element("div", node.state !== "ready" ? "tile unusable" : amount ? "tile" : "tile lacks");
  if (made.className === "tile") {
    const edge = (i) => `${(100 * sum(amount.parts.slice(0, i))) / sum(amount.parts)}%`;
    const stops = PARTS.map((part, i) => `var(--${part}) ${edge(i)} ${edge(i + 1)}`);
    made.style.background = `linear-gradient(to top, ${stops.join()})`;
  }
  made.dataset.position = position;
  made.tabIndex = position ? -1 : 0;
  made.setAttribute("role", "img");
  made.setAttribute("aria-label", [node.name, node.state, amount?.free ?? "", ...node.planned].join(", "));
  return made;
}

function draw() {
  const words = searchWords(controls.querySelector("input"));
  const matches = (node) => words.every((word) => `${node.name} ${node.model} ${node.running.map(([name]) => name)} ${node.planned}`.toLowerCase().includes(word));
  shown = nodes.filter((node) => SHOWN[show.value](node) && matches(node));
  const few = shown.length <= MOST_CARDS;
  const drawn = document.createDocumentFragment();
  shown.forEach((node, position) => drawn.append(few ? card(node) : tile(node, position)));
  map.className = few ? "" : "tiles";
  map.style.setProperty("--tile", shown.length > 1500 ? "11px" : "22px");
  map.replaceChildren(drawn);
  resource.parentElement.hidden = few;
  tip.hidden = true;
  controls.querySelector("output").value = `${count(shown.length)} of ${count(nodes.length)}`;
}

function describe({ target }) {
  if (!target.dataset.position) return;
  tip.replaceChildren(card(shown[target.dataset.position]));
  tip.hidden = false;
  const box = target.getBoundingClientRect();
  const below = box.bottom + tip.offsetHeight + 8 < innerHeight;
  tip.style.left = `${scrollX + Math.max(0, Math.min(box.left, innerWidth - tip.offsetWidth - 24))}px`;
  tip.style.top = `${scrollY + (below ? box.bottom + 8 : box.top - tip.offsetHeight - 8)}px`;
}

// One tile at a time is a tab stop, so that Tab leaves the map in one step.
function move(event) {
  const columns = getComputedStyle(map).gridTemplateColumns.split(" ").length;
  const from = Number(event.target.dataset.position);
  const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns, Home: -from, End: shown.length - 1 - from };
  if (event.key === "Escape") tip.hidden = true;
  const next = map.children[from + steps[event.key]];
  if (!next) return;
  event.preventDefault();
  map.querySelector('[tabindex="0"]').tabIndex = -1;
  next.tabIndex = 0;
  next.focus();
}

controls.addEventListener("input", draw);
map.addEventListener("keydown", move);
for (const type of ["pointerover", "focusin"]) map.addEventListener(type, describe);
for (const type of ["pointerleave", "focusout"]) map.addEventListener(type, () => (tip.hidden = true));
draw();
