// The charts. A *figure* has a title, a note, a height and `buildPlot()`, which returns Plotly's data and layout.

const MAX_MARKERS = 1500;
/** A chart with more markers than this draws them smaller. */
const DENSE_MARKER_COUNT = 500;
const MARKER_SIZES = { dense: 5, normal: 7, outlier: 11, front: 13 };
/** When downsampling, this fraction of the limit is reserved for the best trials, and for each rare category. */
const RESERVED_FRACTION = 0.05;
const MAX_CURVES = 200;
const MAX_BARS = 1000;
const MAX_HOVER_ERROR_LENGTH = 40;
/** This many charts are drawn at load. Other charts, and all updates, are deferred until they scroll into view. */
const EAGER_CHART_COUNT = 16;
const FOREGROUND_COLOR = "#1c2128";
const AXIS_DEFAULTS = { automargin: true, zeroline: false, gridcolor: "#e8ebee", exponentformat: "e", minexponent: 5 };
const PLOTLY_CONFIG = { displayModeBar: false, responsive: true, showTips: false, doubleClick: "reset" };

/** Return about `sampleSize` of the trials, the same ones on every call. */
const sampleTrials = (trials, sampleSize) => trials.filter(trial => hashTrial(trial) * trials.length < sampleSize);

/** Return at most about `maxCount` trials: the best, and a sample stratified by category. */
function downsampleTrials(trials, scoreScale, maxCount) {
  if (trials.length <= maxCount) return trials;
  const reservedCount = RESERVED_FRACTION * maxCount;
  const sampledTrials = [...Map.groupBy(trials, getCategory).values()].flatMap(group =>
    sampleTrials(group, Math.max((maxCount * group.length) / trials.length, reservedCount)));
  const ranking = trials.filter(trial => trial.status === "ok").map(trial => ({ trial, loss: scoreScale.getLoss(trial) }));
  const bestTrials = ranking.sort((a, b) => a.loss - b.loss).slice(0, reservedCount).map(({ trial }) => trial);
  return [...new Set([...sampledTrials, ...bestTrials])];
}

function formatHoverText(trial) {
  const scores = trial.scores?.map(score => formatNumber(score, 9)).join(", ");
  const outcome = scores ?? getFirstLine(trial.error)?.slice(0, MAX_HOVER_ERROR_LENGTH);
  return escapePlotlyText(`Trial ${trial.number}, ${trial.status}${outcome ? `: ${outcome}` : ""}`);
}

/** An outlier is a triangle that points toward its true position. */
function getMarkerSymbol(trial, xScale, yScale) {
  if (yScale.isOutlier?.(trial)) return yScale.sign > 0 ? "triangle-up" : "triangle-down";
  if (xScale.isOutlier?.(trial)) return xScale.sign > 0 ? "triangle-right" : "triangle-left";
  return CATEGORIES[getCategory(trial)].symbol ?? "circle";
}

function buildMarkerTrace(trials, xScale, yScale, markerOverrides = {}) {
  trials = trials.filter(trial => xScale.getCoordinate(trial) !== undefined && yScale.getCoordinate(trial) !== undefined);
  const size = trials.length > DENSE_MARKER_COUNT ? MARKER_SIZES.dense : MARKER_SIZES.normal;
  return {
    mode: "markers",
    x: trials.map(xScale.getCoordinate),
    y: trials.map(yScale.getCoordinate),
    customdata: trials.map(trial => trial.number),
    text: trials.map(formatHoverText),
    hoverinfo: "text",
    marker: {
      size: trials.map(trial => (xScale.isOutlier?.(trial) || yScale.isOutlier?.(trial) ? MARKER_SIZES.outlier : size)),
      opacity: 0.75,
      color: trials.map(trial => CATEGORIES[getCategory(trial)].color),
      symbol: trials.map(trial => getMarkerSymbol(trial, xScale, yScale)),
      ...markerOverrides,
    },
  };
}

/** Return a trace that circles the trials of the Pareto front. With one objective, that is the best trial. */
function buildFrontTrace(xScale, yScale) {
  const trials = sampleTrials(run.summary.front_numbers.map(getTrial), MAX_MARKERS);
  const marker = { symbol: "circle-open", size: MARKER_SIZES.front, color: FOREGROUND_COLOR, opacity: 1 };
  return buildMarkerTrace(trials, xScale, yScale, marker);
}

/** Plot the score against `inputScale`. Trials without a score go in a strip next to the worst scores. */
function buildScorePlot(trials, inputScale, scoreScale, isScoreVertical = true) {
  const [scoreAxis, inputAxis] = isScoreVertical ? ["y", "x"] : ["x", "y"], stripAxis = `${scoreAxis}2`;
  const orderScales = outputScale => (isScoreVertical ? [inputScale, outputScale] : [outputScale, inputScale]);
  const data = [buildMarkerTrace(trials, ...orderScales(scoreScale)), buildFrontTrace(...orderScales(scoreScale))];
  const layout = { [`${inputAxis}axis`]: inputScale.axis, [`${scoreAxis}axis`]: scoreScale.axis };
  const stripScale = { getCoordinate: trial => Number(trial.status === "pruned") };
  const stripTrace = buildMarkerTrace(trials.filter(trial => !trial.scores), ...orderScales(stripScale));
  if (stripTrace.x.length) {
    const [scoreDomain, stripDomain] = scoreScale.sign > 0 ? [[0, 0.87], [0.89, 1]] : [[0.13, 1], [0, 0.11]];
    data.push({ ...stripTrace, [`${scoreAxis}axis`]: stripAxis });
    layout[`${scoreAxis}axis`] = { ...scoreScale.axis, domain: scoreDomain };
    layout[`${inputAxis}axis`] = { ...inputScale.axis, anchor: scoreScale.sign > 0 ? scoreAxis : stripAxis };
    const ticks = { tickvals: [0.5], ticktext: ["no<br>score"], tickangle: 0, showgrid: false };
    layout[`${scoreAxis}axis2`] = { ...ticks, domain: stripDomain, range: [-0.8, 1.8], fixedrange: true, anchor: inputAxis };
    const corners = { [`${scoreAxis}0`]: stripDomain[0], [`${scoreAxis}1`]: stripDomain[1], [`${inputAxis}0`]: 0, [`${inputAxis}1`]: 1 };
    layout.shapes = [{ ...corners, xref: "paper", yref: "paper", layer: "below", fillcolor: "#f4f6f8", line: { width: 0 } }];
  }
  return { data, layout };
}

/** Return the trials that are better than all trials before them in `trials`. */
function findImprovements(trials, { getLoss }) {
  const improvements = [];
  for (const trial of trials) {
    if (trial.status === "ok" && (!improvements.length || getLoss(trial) < getLoss(improvements.at(-1)))) {
      improvements.push(trial);
    }
  }
  return improvements;
}

function buildProgressFigure(title, xScale, trials, scoreScale) {
  function buildPlot() {
    const { data, layout } = buildScorePlot(trials, xScale, scoreScale), getX = xScale.getCoordinate;
    const orderedTrials = run.trials.filter(trial => getX(trial) !== undefined).sort((a, b) => getX(a) - getX(b));
    const improvements = findImprovements(orderedTrials, scoreScale);
    const [firstX, lastX] = [orderedTrials[0], orderedTrials.at(-1)].map(getX), { estimate } = run.summary;
    const lineStyle = { mode: "lines", hoverinfo: "skip", line: { color: FOREGROUND_COLOR, width: 1.5, shape: "hv" } };
    if (estimate) {
      const [low, high] = [-2, 2].map(standardErrors => estimate.mean + standardErrors * estimate.error);
      const bandStyle = { fill: "toself", fillcolor: `${CATEGORIES.repeat.color}33`, line: { width: 0 } };
      data.unshift({ ...lineStyle, ...bandStyle, x: [firstX, lastX, lastX, firstX], y: [low, low, high, high] });
    } else if (improvements.length) {
      const y = [...improvements, improvements.at(-1)].map(scoreScale.getCoordinate);
      data.unshift({ ...lineStyle, x: [...improvements.map(getX), lastX], y });
    }
    return { data, layout };
  }
  return { title, height: 290, buildPlot };
}

function buildProgressFigures(trials, scoreScale, timeline) {
  const ticks = run.trials.length < 8 ? { dtick: 1 } : { tickformat: ",d" };
  const numberScale = { axis: { title: { text: "trial" }, ...ticks }, getCoordinate: trial => trial.number };
  const timeScale = { axis: timeline.axis, getCoordinate: trial => timeline.intervals.get(trial)?.end };
  return [
    buildProgressFigure("By trial", numberScale, trials, scoreScale),
    ...(timeline.intervals.size ? [buildProgressFigure("By time", timeScale, trials, scoreScale)] : []),
  ];
}

function buildParameterFigure(index, trials, scoreScale) {
  const { name, choices, low, high, is_log, condition, nearby_bound } = run.summary.parameters[index];
  const parameterScale = choices ? buildChoiceScale(index) : buildNumberScale(index);
  const rangeText = choices
    ? formatCount(choices.length, "choice")
    : `${formatNumber(low)} to ${formatNumber(high)}${is_log ? ", log scale" : ""}`;
  return {
    title: name,
    note: rangeText + (condition && `; only when ${condition}`) + (nearby_bound ? ";" : ""),
    warning: nearby_bound && `best at the ${nearby_bound} edge`,
    height: Math.max(220, 70 + 17 * (parameterScale.lineCount ?? 0)),
    isFullWidth: parameterScale.hasLongLabels,
    buildPlot: () => buildScorePlot(trials, parameterScale, scoreScale, !choices),
  };
}

/** Return a figure for each pair of objectives. */
function buildFrontFigures(trials, objectiveScales) {
  const describeDirection = ({ name, sign }) => `${sign > 0 ? "lower" : "higher"} ${name}`;
  const buildFigure = (xScale, yScale) => ({
    title: `${yScale.name} against ${xScale.name}`,
    note: `${describeDirection(xScale)} and ${describeDirection(yScale)} are better`,
    height: 320,
    buildPlot: () => ({
      data: [buildMarkerTrace(trials, xScale, yScale), buildFrontTrace(xScale, yScale)],
      layout: { xaxis: xScale.axis, yaxis: yScale.axis },
    }),
  });
  return objectiveScales.flatMap((xScale, index) => objectiveScales.slice(index + 1).map(yScale => buildFigure(xScale, yScale)));
}

/** Return one trace with a clickable line per trial, separated by nulls. `getPoints(trial)` returns [x, y] pairs. */
function buildLineTrace(trials, getPoints, style) {
  const points = trials.flatMap(trial => [...getPoints(trial), [null, null]].map(point => [...point, trial]));
  const [x, y, pointTrials] = [0, 1, 2].map(column => points.map(point => point[column]));
  const customdata = pointTrials.map(trial => trial.number);
  return { mode: "lines", x, y, customdata, text: pointTrials.map(formatHoverText), hoverinfo: "text", ...style };
}

function buildCurveFigures(scoreScale, rangeMode) {
  const reportingTrials = run.trials.filter(trial => trial.reports && getCategory(trial));
  if (!reportingTrials.length) return [];
  const trials = downsampleTrials(reportingTrials, scoreScale, MAX_CURVES);
  function buildPlot() {
    const reportedScores = trials.flatMap(trial => trial.reports.map(([, score]) => score));
    const { axis, clipScore } = buildScoreAxis(computeScoreRange(reportedScores, scoreScale.sign, rangeMode));
    const getCurve = trial => trial.reports.map(([step, score]) => [step, clipScore(score)]);
    const categoryTraces = [...Map.groupBy(trials, getCategory)].map(([category, group]) =>
      buildLineTrace(group, getCurve, {
        opacity: category === "pending" ? 1 : 0.45,
        line: { color: CATEGORIES[category].color, width: category === "pending" ? 2 : 1 },
      }));
    const bestTrials = trials.filter(trial => trial.number === run.summary.best_number);
    const bestTrace = buildLineTrace(bestTrials, getCurve, { line: { color: FOREGROUND_COLOR, width: 2.5 } });
    const endPointScales = [0, 1].map(column => ({ getCoordinate: trial => getCurve(trial).at(-1)[column] }));
    return {
      data: [...categoryTraces, bestTrace, buildMarkerTrace(trials, ...endPointScales)],
      layout: { xaxis: { title: { text: "step" } }, yaxis: { ...axis, title: { text: "reported score" } } },
    };
  }
  let note = "A square is where a trial was pruned. The black curve is the best trial's.";
  if (!trials.every(isFinished)) note += " A curve that ends in a ring has not finished.";
  if (trials.length < reportingTrials.length) {
    note += ` It shows ${trials.length} of ${formatCount(reportingTrials.length, "curve")}: the best, and a sample.`;
  }
  return [{ note, height: 320, buildPlot }];
}

function buildTimelineFigures({ intervals, rowCount, axis }) {
  const trials = [...intervals.keys()].filter(isFinished).slice(-MAX_BARS);
  if (!trials.length) return [];
  const buildBarTrace = ([category, group]) => ({
    type: "bar",
    orientation: "h",
    base: group.map(trial => intervals.get(trial).start),
    x: group.map(trial => intervals.get(trial).end - intervals.get(trial).start),
    y: group.map(trial => intervals.get(trial).row),
    customdata: group.map(trial => trial.number),
    hovertext: group.map(formatHoverText),
    hoverinfo: "text",
    width: 0.7,
    marker: { color: `${CATEGORIES[category].color}99`, line: { color: CATEGORIES[category].color, width: 1 } },
  });
  function buildPlot() {
    const yaxis = { title: { text: "row" }, range: [rowCount + 0.5, 0.5], dtick: Math.ceil(rowCount / 16), showgrid: false };
    const data = [...Map.groupBy(trials, getCategory)].map(buildBarTrace);
    return { data, layout: { xaxis: axis, yaxis, barmode: "overlay" } };
  }
  let note = `Each bar is a trial, in the first row that was free. Pauses of over ${MAX_IDLE_SECONDS} seconds are left out.`;
  if (trials.length === MAX_BARS) note += ` These are the latest ${formatCount(MAX_BARS, "trial")}.`;
  return [{ note, height: Math.min(90 + 22 * rowCount, 500), buildPlot }];
}

/** Chart element -> the figure that it has yet to draw. */
const pendingFigures = new Map();
const visibleCharts = new Set();
let isDrawing = false;
const visibilityObserver = new IntersectionObserver(entries => {
  for (const { target, isIntersecting } of entries) visibleCharts[isIntersecting ? "add" : "delete"](target);
  drawPendingCharts();
}, { rootMargin: "300px" });

function findNextChart() {
  const isEager = chart => !chart.data && document.querySelectorAll(".js-plotly-plot").length < EAGER_CHART_COUNT;
  const charts = [...pendingFigures.keys()];
  return charts.find(chart => visibleCharts.has(chart)) ?? charts.find(isEager);
}

/** Draw one chart at a time, yielding to the event loop in between to keep the page responsive. */
async function drawPendingCharts() {
  if (isDrawing) return;
  isDrawing = true;
  try {
    // Plotly is loaded lazily, so that it does not delay the summary and the table.
    if (getElement("library")) {
      document.head.append(createElement("script", { textContent: await decompressElement("library").text() }));
    }
    for (let chart; (chart = findNextChart()); await sleep(0)) await drawChart(chart);
  } finally {
    isDrawing = false;
  }
}

async function drawChart(chart) {
  const { buildPlot, height, uirevision } = pendingFigures.get(chart), isFirstDraw = !chart.data;
  pendingFigures.delete(chart);
  const { data, layout } = buildPlot();
  for (const name in layout) if (name.includes("axis")) layout[name] = { ...AXIS_DEFAULTS, ...structuredClone(layout[name]) };
  const margin = { l: 10, r: 10, t: 6, b: 10 }, font = { family: "system-ui, sans-serif", size: 11 };
  // On a touch screen, a drag must scroll the page.
  const dragmode = matchMedia("(pointer: coarse)").matches ? false : "zoom";
  const commonLayout = { height, margin, font, dragmode, showlegend: false, hovermode: "closest", uirevision };
  await Plotly.react(chart, data, { ...layout, ...commonLayout }, PLOTLY_CONFIG);
  if (isFirstDraw) chart.on("plotly_click", ({ points }) => openTrialDialog(points[0].customdata));
}

/** Queue `figures` for drawing in a section, or hide it if there are none. Zoom persists until `zoomKey` changes. */
function renderFigures(containerId, figures, zoomKey) {
  const container = getElement(containerId);
  container.closest("section").hidden = !figures.length;
  for (const unusedElement of [...container.children].slice(figures.length)) {
    const chart = unusedElement.lastChild;
    pendingFigures.delete(chart);
    if (chart.data) Plotly.purge(chart);
    unusedElement.remove();
  }
  figures.forEach(({ title = "", note = "", warning, isFullWidth, height, buildPlot }, index) => {
    if (!container.children[index]) container.append(createElement("figure", {}, createElement("figcaption"), createElement("div")));
    const [caption, chart] = container.children[index].children;
    const warningNodes = warning ? [" ", createElement("mark", {}, warning)] : [];
    caption.replaceChildren(title, createElement("p", { className: "note" }, note, ...warningNodes));
    container.children[index].classList.toggle("full-width", Boolean(isFullWidth));
    chart.style.height = `${height}px`;
    pendingFigures.set(chart, { buildPlot, height, uirevision: zoomKey + title });
    visibilityObserver.observe(chart);
  });
}
