// The page's data (see embedded/packing.py), and the number formats of wording.py.
// page.py joins the scripts of this directory into one module, with this one first.

const $ = (selector, within = document) => within.querySelector(selector);
const $$ = (selector, within = document) => [...within.querySelectorAll(selector)];

const UNPACKERS = {
  json: (buffer) => JSON.parse(new TextDecoder().decode(buffer)),
  uint8: (buffer) => new Uint8Array(buffer),
  uint16: (buffer) => new Uint16Array(buffer),
  uint32: (buffer) => new Uint32Array(buffer),
  float64: (buffer) => new Float64Array(buffer),
  bits(buffer) {
    const bytes = new Uint8Array(buffer);
    return new Uint8Array(8 * bytes.length).map((_, n) => (bytes[n >> 3] >> (7 - (n & 7))) & 1);
  },
};

async function unpack(value) {
  if (value?.packed) {
    const text = atob(value.data);
    const bytes = new Uint8Array(text.length).map((_, n) => text.charCodeAt(n));
    const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
    return UNPACKERS[value.packed](await new Response(stream).arrayBuffer());
  }
  if (value?.constructor === Object) {
    for (const key in value) value[key] = await unpack(value[key]);
  }
  return value;
}

const loadData = (id) => unpack(JSON.parse(document.getElementById(id).textContent));
const figures = await loadData("figures");

const COUNT_FORMAT = new Intl.NumberFormat("en-US", {
  maximumFractionDigits: 0,
  maximumSignificantDigits: 3,
  roundingPriority: "morePrecision",
  roundingMode: "halfEven",
});
const formatCount = (count) => (Number.isNaN(count) ? "n/a" : COUNT_FORMAT.format(count));
const pluralize = (count, noun) => `${formatCount(count)} ${noun}${formatCount(count) === "1" ? "" : "s"}`;
const capitalize = (text) => text[0].toUpperCase() + text.slice(1);
const splitWords = (text) => text.toLowerCase().split(/\s+/).filter(Boolean);
const parseNumber = (element) => parseFloat(element.textContent.replace(/[,<>]/g, ""));

function formatDecimal(value, places) {
  if (!Number.isFinite(value)) return "n/a";
  const resolution = 10 ** -places;
  // Python rounds an exact tie to the even digit, and toFixed rounds it up.
  const isTie = (value * 2 ** (places + 1)) % 2 === 1;
  const text = (isTie ? 2 * resolution * Math.round(value / resolution / 2) : value).toFixed(places);
  if (value > 0 && +text === 0) return `<${resolution.toFixed(places)}`;
  return value < 1 && +text === 1 ? `>${(1 - resolution).toFixed(places)}` : text;
}

// Children that are strings become text, never HTML.
function createElement(tag, properties, ...children) {
  const { dataset, ...others } = properties;
  const node = Object.assign(document.createElement(tag), others);
  Object.assign(node.dataset, dataset);
  node.append(...children);
  return node;
}

function parseQuery(query) {
  const [kind, members] = query.split(":");
  return [kind, members ? members.split(",").map(Number) : []];
}

