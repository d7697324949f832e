// The run's data, DOM and formatting helpers, and the trial dialog. report_data.py defines the data.

const run = { summary: null, trialsByNumber: new Map(), trials: [] };

/** The marker style of each category: the horizon of a successful trial, otherwise its status. */
const CATEGORIES = {
  initial: { color: "#8a8f98", glyph: "●", description: "the initial design" },
  global: { color: "#e08a00", glyph: "●", description: "drawn anywhere" },
  local: { color: "#1f6fd0", glyph: "●", description: "drawn near the best" },
  repeat: { color: "#1a8a5a", glyph: "●", description: "evaluated again, to average out noise" },
  infeasible: { color: "#9a5bc4", glyph: "◇", symbol: "diamond-open", description: "violates a constraint, so never the best" },
  pruned: { color: "#59636e", glyph: "□", symbol: "square-open", description: "stopped early as unpromising" },
  failed: { color: "#d1242f", glyph: "✕", symbol: "x", description: "an error, a crash or a timeout" },
  aborted: { color: "#59636e", glyph: "+", symbol: "cross", description: "ended on request" },
  pending: { color: "#0a9ba8", glyph: "○", symbol: "circle-open", description: "has not finished" },
};
const DEFAULT_DIGITS = 6;
const COPIED_LABEL_MILLISECONDS = 1500;

/** Return the trial's key in CATEGORIES, or undefined if the trial was cancelled. */
function getCategory({ status, horizon, is_replicate }) {
  if (status === "ok") return is_replicate ? "repeat" : horizon;
  if (status === "crashed" || status === "timeout") return "failed";
  return status in CATEGORIES ? status : undefined;
}

const isFinished = ({ status }) => status !== "pending" && status !== "cancelled";
const getTrial = number => run.trialsByNumber.get(number);
const sleep = milliseconds => new Promise(resolve => setTimeout(resolve, milliseconds));
const getElement = id => document.getElementById(id);

/** Create a DOM element. Strings in `children` become text nodes, never markup. */
function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Remove an element that contains gzipped base64, and return its decompressed content as a Response. */
function decompressElement(id) {
  const binaryString = atob(getElement(id).textContent), bytes = new Uint8Array(binaryString.length);
  for (let index = 0; index < binaryString.length; index++) bytes[index] = binaryString.charCodeAt(index);
  getElement(id).remove();
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}

function createKeyValueTable(rows) {
  const createRow = ([key, ...content]) =>
    createElement("tr", {}, createElement("th", {}, key), createElement("td", {}, ...content));
  return createElement("table", { className: "key-value" }, ...rows.map(createRow));
}

const formatNumber = (value, digits = DEFAULT_DIGITS) => String(Number(value.toPrecision(digits)));
const formatInteger = value => value.toLocaleString("en");
const formatCount = (count, noun) => `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
const getFirstLine = text => text?.split("\n", 1)[0];

/** Return the display text of the parameter at `index` in the space, or undefined if it is inactive. */
function formatParamValue(trial, index) {
  const literal = trial.param_literals[index] ?? undefined;
  return run.summary.parameters[index].labelsByLiteral?.get(literal) ?? literal;
}

function listActiveParams(trial) {
  const entries = run.summary.parameters.map(({ name }, index) => [name, formatParamValue(trial, index)]);
  return entries.filter(([, value]) => value !== undefined);
}

/** Return the trial's params as a Python dict literal. */
function formatDictLiteral(trial) {
  const entries = run.summary.parameters.flatMap(({ name }, index) =>
    trial.param_literals[index] === null ? [] : `${JSON.stringify(name)}: ${trial.param_literals[index]}`);
  return trial.dict_literal ?? `{${entries.join(", ")}}`;
}

function copyParams(trial, button) {
  // Unlike navigator.clipboard, execCommand works in a notebook's iframe and without HTTPS.
  const textArea = createElement("textarea", { value: formatDictLiteral(trial), readOnly: true });
  button.after(textArea);
  textArea.select();
  if (!document.execCommand("copy")) return; // Leave the text selected, so that the user can copy it.
  textArea.remove();
  button.focus();
  const label = (button.dataset.label ??= button.textContent);
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = label), COPIED_LABEL_MILLISECONDS);
}

function openTrialDialog(number) {
  const trial = getTrial(number);
  const fields = [
    ["status", trial.status],
    ...(trial.scores ?? []).map((score, index) => [run.summary.objectives[index].name, score]),
    ...(trial.metrics ?? []),
    ["horizon", `${trial.horizon} (${CATEGORIES[trial.horizon].description})`],
    ["started", trial.started_at && new Date(1000 * trial.started_at).toLocaleString()],
    ["seconds", trial.seconds],
    ["attempts", trial.attempts],
    ["folder", trial.directory], // Labelled like the public attribute Trial.folder.
    ["reports, by step", trial.reports?.map(report => report.join(": ")).join(", ")],
  ];
  getElement("trial-title").textContent = `Trial ${number}`;
  getElement("trial-body").replaceChildren(
    createKeyValueTable(fields.filter(([, value]) => value !== undefined)),
    createElement("h2", {}, "Parameters"),
    createElement("pre", {}, formatDictLiteral(trial)),
    ...(trial.error ? [createElement("h2", {}, "Error"), createElement("pre", {}, trial.error)] : []),
  );
  getElement("copy-trial").onclick = ({ target }) => copyParams(trial, target);
  getElement("trial-dialog").showModal();
}
