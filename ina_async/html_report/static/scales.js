// Scales map trials to chart coordinates. A scale has a Plotly `axis` and `getCoordinate(trial)`.
// An objective's `sign` is 1 if it is minimized and -1 if it is maximized, so `sign * score` is a loss.

/** Positive losses get a log axis if their upper quartile exceeds the best by this ratio. */
const LOG_SCALE_MIN_RATIO = 100;
/** A score is an outlier if its distance from the best exceeds the 90th percentile by this factor. */
const OUTLIER_FACTOR = 3;
/** In the worst third, scores beyond a gap of this factor between adjacent distances are outliers too. */
const GAP_FACTOR = 5;
/** Once a search converges, its early scores look like outliers. This many set a minimum outlier distance. */
const EARLY_SCORE_COUNT = 10;
const AXIS_PADDING_FRACTION = 0.05;
/** Longer periods with no running trial, such as before a resume, are cut from the time axis. */
const MAX_IDLE_SECONDS = 30;
const MAX_TICK_LABELS = 40;
/** The line length, in characters, at which a choice's label wraps. */
const LABEL_WIDTHS = { narrow: 22, wide: 60 };
const MAX_LABEL_LINES = 3;
const NARROW_SCREEN_QUERY = matchMedia("(max-width: 700px)");
const INVERSE_GOLDEN_RATIO = 0.6180339887498949;

/** Plotly interprets some tags, entities and TeX in any text. */
const escapePlotlyText = text => text.replace(/[&<>$]/g, character => `&#${character.charCodeAt(0)};`);
const getQuantile = (sortedValues, fraction) => sortedValues[Math.floor(fraction * (sortedValues.length - 1))];

/** Return a number in [0, 1) that is fixed per trial, and evenly distributed over consecutive trials. */
const hashTrial = trial => (trial.number * INVERSE_GOLDEN_RATIO) % 1;

/** Return a Plotly axis from `low` to `high`, with padding. */
function buildAxis(low, high, isLog) {
  const [start, end] = [low, high].map(isLog ? Math.log10 : Number), extent = end - start;
  const padding = AXIS_PADDING_FRACTION * (extent || Math.abs(end) || 1);
  // For a few decades, "D2" puts ticks at 1, 2 and 5. Without `tickformat`, 0.02 would be labelled 2.
  const logTicks = extent > 0.7 ? { tickformat: "~g", ...(extent < 3 ? { dtick: "D2" } : {}) } : {};
  return { range: [start - padding, end + padding], ...(isLog ? { type: "log", ...logTicks } : { type: "linear" }) };
}

/** Return the rank of the worst score that is not an outlier. `distances` are from the best score, in trial order. */
function findLastInlierRank(distances) {
  if (distances.length < EARLY_SCORE_COUNT) return distances.length - 1;
  const sortedDistances = distances.toSorted();
  const minOutlierDistance = OUTLIER_FACTOR * getQuantile(distances.slice(0, EARLY_SCORE_COUNT).sort(), 0.4);
  const upperFence = OUTLIER_FACTOR * getQuantile(sortedDistances, 0.9);
  const isLastInlier = (distance, rank) => {
    const nextDistance = sortedDistances[rank + 1] ?? Infinity;
    const isBeforeGap = rank >= (2 / 3) * distances.length && nextDistance > GAP_FACTOR * distance;
    return distance > 0 && nextDistance > minOutlierDistance && (nextDistance > upperFence || isBeforeGap);
  };
  const lastRank = sortedDistances.findIndex(isLastInlier);
  return lastRank < 0 ? distances.length - 1 : lastRank;
}

/** Return the best and worst score to display. `rangeMode` is "inliers", "all" or "better-half". */
function computeScoreRange(scores, sign, rangeMode) {
  const sortedScores = Float64Array.from(scores.length ? scores : [0]).sort();
  const isLog = sign > 0 && sortedScores[0] > 0 && getQuantile(sortedScores, 0.75) > LOG_SCALE_MIN_RATIO * sortedScores[0];
  if (sign < 0) sortedScores.reverse();
  const best = sortedScores[0];
  if (rangeMode === "all") return { sign, isLog, best, worst: sortedScores.at(-1) };
  if (rangeMode === "better-half") return { sign, isLog, best, worst: getQuantile(sortedScores, 0.5) };
  const distances = Float64Array.from(scores, score => Math.abs(isLog ? Math.log10(score / best) : score - best));
  return { sign, isLog, best, worst: sortedScores[Math.max(findLastInlierRank(distances), 0)] };
}

/**
 * Return an axis for a score range, and `clipScore`, which moves worse scores to its end. The range is
 * extended to `requiredScore`, so that the best trial stays visible when infeasible trials beat it.
 */
function buildScoreAxis({ sign, isLog, best, worst }, requiredScore = worst) {
  const limit = sign * requiredScore > sign * worst ? requiredScore : worst;
  const isClipped = score => sign * score > sign * limit;
  const axis = buildAxis(Math.min(best, limit), Math.max(best, limit), isLog);
  return { axis, isClipped, clipScore: score => (isClipped(score) ? limit : score) };
}

function buildObjectiveScale(index, rangeMode) {
  const { name, sign } = run.summary.objectives[index];
  const getScore = trial => trial.scores?.[index];
  const frontScores = run.summary.front_numbers.map(getTrial).map(getScore);
  const worstFrontScore = frontScores.reduce((a, b) => (sign * a > sign * b ? a : b), frontScores[0]);
  const scores = run.trials.map(getScore).filter(score => score !== undefined);
  const { axis, isClipped, clipScore } = buildScoreAxis(computeScoreRange(scores, sign, rangeMode), worstFrontScore);
  return {
    name,
    sign,
    axis: { ...axis, title: { text: escapePlotlyText(name) } },
    getScore,
    getLoss: trial => sign * getScore(trial),
    getCoordinate: trial => clipScore(getScore(trial)),
    isOutlier: trial => isClipped(getScore(trial)),
  };
}

/** Split `label` into lines of about equal length. Beyond MAX_LABEL_LINES, its middle is elided. */
function wrapLabel(label) {
  const characters = [...(label || "''")];
  const width = NARROW_SCREEN_QUERY.matches ? LABEL_WIDTHS.narrow : LABEL_WIDTHS.wide;
  const excessLength = characters.length - MAX_LABEL_LINES * width;
  if (excessLength > 0) characters.splice(width, excessLength + 1, "…");
  const lineCount = Math.ceil(characters.length / width), lineLength = Math.ceil(characters.length / lineCount);
  return Array.from({ length: lineCount }, (_, line) => characters.slice(line * lineLength, (line + 1) * lineLength).join(""));
}

function buildNumberScale(parameterIndex) {
  const { low, high, is_log, is_integer } = run.summary.parameters[parameterIndex];
  const ticks = is_integer && !is_log && high - low < 8 ? { dtick: 1 } : {};
  function getCoordinate(trial) {
    const value = parseFloat(trial.param_literals[parameterIndex]);
    // A value from before the range was narrowed is not drawn.
    return low <= value && value <= high ? value : undefined;
  }
  return { axis: { ...buildAxis(low, high, is_log), ...ticks }, getCoordinate };
}

function buildChoiceScale(parameterIndex) {
  const { choices } = run.summary.parameters[parameterIndex];
  const indexByLiteral = new Map(choices.map(([literal], index) => [literal, index]));
  const tickvals = [...choices.keys()].filter(index => index % Math.ceil(choices.length / MAX_TICK_LABELS) === 0);
  const wrappedLabels = tickvals.map(index => wrapLabel(choices[index][1]));
  const ticktext = wrappedLabels.map(lines => lines.map(escapePlotlyText).join("<br>"));
  function getCoordinate(trial) {
    const index = indexByLiteral.get(trial.param_literals[parameterIndex]), jitter = (hashTrial(trial) - 0.5) / 2;
    return index === undefined ? undefined : index + jitter;
  }
  return {
    axis: { range: [choices.length - 0.5, -0.5], tickvals, ticktext },
    getCoordinate,
    lineCount: wrappedLabels.length * Math.max(...wrappedLabels.map(lines => lines.length)),
    hasLongLabels: choices.some(([, label]) => label.length > LABEL_WIDTHS.narrow),
  };
}

/** Return each trial's interval on the time axis, in the first timeline row that was free at its start. */
function buildTimeline() {
  const timedTrials = run.trials.filter(trial => trial.started_at && trial.seconds !== undefined);
  timedTrials.sort((a, b) => a.started_at - b.started_at);
  const intervals = new Map(), rowEnds = [];
  let timeOffset = timedTrials[0]?.started_at, latestEnd = 0;
  for (const trial of timedTrials) {
    const idleSeconds = trial.started_at - timeOffset - latestEnd;
    if (idleSeconds > MAX_IDLE_SECONDS) timeOffset += idleSeconds;
    const start = trial.started_at - timeOffset, end = start + trial.seconds;
    const freeRowIndex = rowEnds.findIndex(rowEnd => rowEnd <= start);
    const rowIndex = freeRowIndex < 0 ? rowEnds.length : freeRowIndex;
    rowEnds[rowIndex] = end;
    latestEnd = Math.max(latestEnd, end);
    intervals.set(trial, { start, end, row: rowIndex + 1 });
  }
  const [unitName, unitSeconds] =
    [["hours", 3600], ["minutes", 60]].find(([, seconds]) => latestEnd > 5 * seconds) ?? ["seconds", 1];
  for (const interval of intervals.values()) {
    interval.start /= unitSeconds;
    interval.end /= unitSeconds;
  }
  return { intervals, rowCount: rowEnds.length, axis: { title: { text: `${unitName} of running` } } };
}
