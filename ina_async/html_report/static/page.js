// The entry point. Renders the page's text and sections, from embedded data or by polling `ina watch`.

/** The poll interval is this multiple of the last update's duration, to leave CPU time for the run. */
const POLL_INTERVAL_FACTOR = 3;
const MIN_POLL_INTERVAL_MILLISECONDS = 1000;
const MAX_POLL_INTERVAL_MILLISECONDS = 5000;
const MAX_FAILURE_GROUPS = 20;
const NEGLIGIBLE_IMPORTANCE = 0.01;
const MAX_IMPORTANCE_BAR_PERCENT = 75;
const MAX_SIGNIFICANT_DIGITS = 17;

/** Return how many significant digits of `value` are needed to show two digits of `difference`. */
function computePrecision(value, difference) {
  return Math.min(Math.ceil(Math.log10(Math.abs(value / difference) || 1)) + 2, MAX_SIGNIFICANT_DIGITS);
}

/** Format `score` with enough digits to distinguish it from the early scores, and at least DEFAULT_DIGITS. */
function formatScore(score) {
  const earlyTrials = run.trials.filter(trial => trial.scores).slice(0, EARLY_SCORE_COUNT);
  const medianDistance = getQuantile(Float64Array.from(earlyTrials, trial => Math.abs(trial.scores[0] - score)).sort(), 0.5);
  return formatNumber(score, medianDistance ? Math.max(computePrecision(score, medianDistance), DEFAULT_DIGITS) : DEFAULT_DIGITS);
}

function formatHeadline(bestTrial) {
  const { objectives, front_numbers, estimate, status_counts } = run.summary, { name } = objectives[0];
  if (!bestTrial) return status_counts.some(([status]) => status === "infeasible") ? "No trial is feasible" : "No trial has a score";
  if (estimate) {
    const mean = formatNumber(estimate.mean, Math.max(computePrecision(estimate.mean, estimate.error), 2));
    return `Best ${name} about ${mean} ± ${formatNumber(estimate.error, 2)}, at the point of trial ${bestTrial.number}`;
  }
  const bestText = `${name} ${formatScore(bestTrial.scores[0])}, in trial ${bestTrial.number}`;
  return objectives.length > 1 ? `${formatCount(front_numbers.length, "trial")} on the front; best ${bestText}` : `Best ${bestText}`;
}

function formatBoundWarning() {
  const importances = new Map(run.summary.objectives[0].importances);
  const isNegligible = ({ name }) => importances.get(name) < NEGLIGIBLE_IMPORTANCE;
  const formatParameter = parameter =>
    `${parameter.name} (${parameter.nearby_bound} end, ${formatNumber(parameter[parameter.nearby_bound])})`;
  const parameters = run.summary.parameters.filter(({ nearby_bound }) => nearby_bound);
  const importantList = parameters.filter(parameter => !isNegligible(parameter)).map(formatParameter).join(", ");
  const negligibleList = parameters.filter(isNegligible).map(formatParameter).join(", ");
  return (importantList && `At the edge of its range: ${importantList}. A wider range may contain a better score. `) +
    (negligibleList && `At an edge, but of little effect: ${negligibleList}.`);
}

function renderSummary() {
  const { run_id, state, error, status_counts, objectives, outcome_constraints, best_number } = run.summary;
  const bestTrial = getTrial(best_number);
  document.title = getElement("headline").textContent = formatHeadline(bestTrial);
  getElement("state").textContent = [
    state,
    [formatCount(run.trials.length, "trial"), ...status_counts.map(([status, count]) => `${formatInteger(count)} ${status}`)].join(", "),
    objectives.map(({ name, sign }) => `${sign > 0 ? "minimize" : "maximize"} ${name}`).join(", "),
    ...outcome_constraints.map(constraint => `requires ${constraint}`),
    `run ${run_id}`,
  ].join(" · ");
  Object.assign(getElement("run-error"), { textContent: `The run ended with ${getFirstLine(error)}`, hidden: !error });
  getElement("best").hidden = !bestTrial;
  if (!bestTrial) return;
  getElement("best-params").replaceChildren(createKeyValueTable(listActiveParams(bestTrial)));
  getElement("bound-warning").textContent = formatBoundWarning();
}

function renderImportances({ name, importances }) {
  const maxImportance = importances[0]?.[1];
  const rows = importances.map(([parameterName, importance]) => [
    parameterName,
    createElement("span", { className: "bar", style: `width: ${(MAX_IMPORTANCE_BAR_PERCENT * importance) / maxImportance}%` }),
    importance < NEGLIGIBLE_IMPORTANCE ? "under 1%" : `${Math.round(100 * importance)}%`,
  ]);
  getElement("importances").replaceChildren(createKeyValueTable(rows));
  getElement("importances-note").textContent = importances.length
    ? `Each one's estimated share of the variation in ${name}, across the declared ranges.`
    : `Importances cannot be estimated: there are too few trials, or no parameter affects ${name} more than noise does.`;
}

function describeProgress(scoreScale) {
  const { estimate, is_noisy } = run.summary, improvements = findImprovements(run.trials, scoreScale);
  if (estimate) {
    return `Scores are noisy. The estimate is the mean of ${formatCount(estimate.count, "repeat")} not used to select the point, ` +
      "± its standard error. The green band spans two standard errors each way, and very likely contains the true score.";
  }
  if (is_noisy) return "Scores are noisy and no point is confirmed yet, so the line, the best score so far, is optimistically biased.";
  if (!improvements.length) return "";
  const finishedTrials = run.trials.filter(isFinished), lastQuarter = finishedTrials.slice(-Math.ceil(finishedTrials.length / 4));
  const previousBest = improvements.findLast(trial => trial.number < lastQuarter[0].number), currentBest = improvements.at(-1);
  const lineText = `The line is the best ${scoreScale.name} so far.`;
  if (!previousBest) return lineText;
  if (previousBest === currentBest) {
    const laterTrialCount = finishedTrials.filter(trial => trial.number > currentBest.number).length;
    return `${lineText} It has not improved in the last ${formatCount(laterTrialCount, "trial")}.`;
  }
  const improvement = Math.abs(scoreScale.getScore(currentBest) - scoreScale.getScore(previousBest));
  return `${lineText} The last ${formatCount(lastQuarter.length, "trial")} improved it by ${formatNumber(improvement, 2)}.`;
}

function renderLegend(trials, scoreScale) {
  const { front_numbers, objectives } = run.summary, usedCategories = new Set(trials.map(getCategory));
  const createEntry = (glyph, color, text) =>
    createElement("span", {}, createElement("span", { style: `color: ${color}` }, glyph), ` ${text}`);
  const categories = Object.entries(CATEGORIES).filter(([category]) => usedCategories.has(category));
  getElement("legend").replaceChildren(
    ...categories.map(([category, { glyph, color, description }]) => createEntry(glyph, color, `${category}: ${description}`)),
    front_numbers.length ? createEntry("◯", FOREGROUND_COLOR, objectives.length > 1 ? "on the front" : "the best") : "",
    trials.some(scoreScale.isOutlier) ? createEntry(scoreScale.sign > 0 ? "▲" : "▼", FOREGROUND_COLOR, "worse than the chart's edge") : "",
  );
}

/** Rebuild the options only for a different run, so that live updates keep the selection. */
function renderObjectiveSelect() {
  const { objectives, run_id } = run.summary, select = getElement("objective");
  if (select.length !== objectives.length || select.dataset.runId !== run_id) {
    select.replaceChildren(...objectives.map(({ name }) => createElement("option", {}, name)));
    select.dataset.runId = run_id;
  }
  getElement("objective-label").hidden = objectives.length < 2;
}

function renderCharts() {
  const { objectives, parameters, run_id } = run.summary;
  const objectiveIndex = getElement("objective").selectedIndex, rangeMode = getElement("range-mode").value;
  const objectiveScales = objectives.map((_, index) => buildObjectiveScale(index, rangeMode));
  const scoreScale = objectiveScales[objectiveIndex], timeline = buildTimeline();
  const finishedTrials = run.trials.filter(isFinished), trials = downsampleTrials(finishedTrials, scoreScale, MAX_MARKERS);
  renderImportances(objectives[objectiveIndex]);
  renderLegend(trials, scoreScale);
  getElement("progress-note").textContent = describeProgress(scoreScale);
  getElement("downsampling-note").textContent = trials.length < finishedTrials.length
    ? `The charts show ${formatInteger(trials.length)} of ${formatCount(finishedTrials.length, "trial")}: ` +
      "the best, and a sample of each category. The table has them all."
    : "";
  const variableIndices = [...parameters.keys()].filter(index => parameters[index].is_variable);
  const figuresByContainerId = {
    front: buildFrontFigures(trials, objectiveScales),
    progress: buildProgressFigures(trials, scoreScale, timeline),
    parameters: variableIndices.map(index => buildParameterFigure(index, trials, scoreScale)),
    curves: buildCurveFigures(objectiveScales[0], rangeMode),
    timeline: buildTimelineFigures(timeline),
  };
  const zoomKey = [run_id, objectiveIndex, rangeMode].join();
  for (const [id, figures] of Object.entries(figuresByContainerId)) renderFigures(id, trials.length || id === "curves" ? figures : [], zoomKey);
  drawPendingCharts();
}

function renderFailures() {
  const { failure_groups } = run.summary, container = getElement("failure-groups");
  const expandedIds = new Set([...container.querySelectorAll("[open]")].map(({ id }) => id));
  function createGroupElement(numbers) {
    const { number, status, error = "" } = getTrial(numbers[0]), id = `failure-group-${number}`;
    function onclick() {
      renderTable({ failedTrialNumber: number, pageIndex: 0 });
      getElement("trials").scrollIntoView();
    }
    return createElement("details", { id, open: expandedIds.has(id) },
      createElement("summary", {}, `${formatInteger(numbers.length)} × ${status}: ${getFirstLine(error)}`),
      createElement("pre", {}, `Trial ${number}: ${error}`),
      createElement("button", { onclick }, "List these trials"));
  }
  const omittedCount = failure_groups.length - MAX_FAILURE_GROUPS;
  getElement("failures").hidden = !failure_groups.length;
  container.replaceChildren(
    ...failure_groups.slice(0, MAX_FAILURE_GROUPS).map(createGroupElement),
    omittedCount > 0 ? `And ${formatCount(omittedCount, "rarer cause")}, which the table lists.` : "",
  );
}

function applyUpdate({ summary, trials, is_snapshot }) {
  if (is_snapshot) run.trialsByNumber.clear();
  for (const trial of trials) run.trialsByNumber.set(trial.number, trial);
  for (const parameter of summary.parameters) parameter.labelsByLiteral = parameter.choices && new Map(parameter.choices);
  Object.assign(run, { summary, trials: [...run.trialsByNumber.values()].sort((a, b) => a.number - b.number) });
  document.querySelector("main").hidden = false;
  renderSummary();
  renderFailures();
  renderTable();
  renderObjectiveSelect();
  renderCharts();
}

function setAlert(text) {
  Object.assign(getElement("alert"), { textContent: text, hidden: !text });
}

async function fetchChanges(cursor) {
  try {
    const token = new URLSearchParams(location.search).get("token");
    const response = await fetch(`changes?${new URLSearchParams({ token, cursor })}`);
    setAlert(response.ok ? "" : `This may be out of date: ${await response.text()}`);
    return response.ok ? await response.json() : { cursor };
  } catch {
    setAlert("This may be out of date: ina watch is not responding. Retrying…");
    return { cursor };
  }
}

async function pollServer() {
  for (let changes = { cursor: "" }; ; ) {
    const startTime = performance.now();
    changes = await fetchChanges(changes.cursor);
    if (changes.summary) applyUpdate(changes);
    const interval = POLL_INTERVAL_FACTOR * (performance.now() - startTime);
    await sleep(Math.min(Math.max(interval, MIN_POLL_INTERVAL_MILLISECONDS), MAX_POLL_INTERVAL_MILLISECONDS));
  }
}

getElement("objective").onchange = getElement("range-mode").onchange = NARROW_SCREEN_QUERY.onchange =
  () => run.summary && renderCharts();
getElement("copy-best").onclick = ({ target }) => copyParams(getTrial(run.summary.best_number), target);
getElement("open-best").onclick = () => openTrialDialog(run.summary.best_number);
getElement("close-dialog").onclick = () => getElement("trial-dialog").close();

const embeddedData = await decompressElement("data").json();
if (embeddedData) applyUpdate(embeddedData);
else pollServer();
