// The table of all trials, with filtering, sorting and pagination.

const ROWS_PER_PAGE = 25;
/** The trial dialog lists all metrics, including those beyond this limit. */
const MAX_METRIC_COLUMNS = 50;
const COMPARISON_PATTERN = /^(.+?)\s*(<=|>=|!=|==?|<|>)\s*(.+)$/;
/** A comma inside parentheses is part of a value, such as a tuple. */
const CLAUSE_SEPARATOR_PATTERN = /,(?![^(]*\))/;
const QUOTED_PATTERN = /^(["'])(.*)\1$/;
/** Each tests the result of `compareValues`. */
const OPERATORS = {
  "<": order => order < 0,
  "<=": order => order <= 0,
  ">": order => order > 0,
  ">=": order => order >= 0,
  "=": order => order === 0,
  "==": order => order === 0,
  "!=": order => order !== 0,
};

const tableState = {
  /** A column's key, or null to list the best trial first. */
  sortKey: null,
  /** 1 for ascending, -1 for descending. */
  sortDirection: 1,
  pageIndex: 0,
  /** If set, only the failure group that contains this trial number is listed. */
  failedTrialNumber: null,
  columns: [],
  rows: [],
};
const searchTextCache = new WeakMap();

function buildColumns() {
  const { objectives, parameters } = run.summary;
  const metricNames = new Set(), frontNumbers = new Set(run.summary.front_numbers);
  for (const trial of run.trials) for (const [name] of trial.metrics ?? []) metricNames.add(name);
  const buildColumn = (group, name, getCell) => ({ key: `${group}:${name}`, name, getCell });
  const buildMetricColumn = name => buildColumn("metric", name, trial => trial.metrics?.find(([key]) => key === name)?.[1]);
  return [
    buildColumn("trial", "trial", trial => trial.number),
    buildColumn("trial", "status", trial => trial.status),
    ...objectives.map(({ name }, index) => buildColumn("objective", name, trial => trial.scores?.[index])),
    ...(objectives.length > 1 ? [buildColumn("trial", "front", trial => (frontNumbers.has(trial.number) ? "yes" : "no"))] : []),
    ...parameters.map(({ name }, index) => buildColumn("parameter", name, trial => formatParamValue(trial, index))),
    ...[...metricNames].slice(0, MAX_METRIC_COLUMNS).map(buildMetricColumn),
    buildColumn("trial", "seconds", trial => trial.seconds && Number(formatNumber(trial.seconds, 4))),
    buildColumn("trial", "horizon", trial => (trial.is_replicate ? "repeat" : trial.horizon)),
    buildColumn("trial", "failure", trial => getFirstLine(trial.error)),
  ];
}

/** Return `cell` as a number if it parses as one, otherwise as lowercase text. */
const toComparable = cell => (cell === "" || Number.isNaN(Number(cell)) ? cell?.toLowerCase() : Number(cell));

/** Return -1, 0 or 1. Numbers sort before text. */
function compareValues(a, b) {
  if (typeof a !== typeof b) return typeof a === "number" ? -1 : 1;
  return a < b ? -1 : Number(a > b);
}

const findColumn = lowercaseName => tableState.columns.find(column => column.name.toLowerCase() === lowercaseName);
const stripQuotes = value => (typeof value === "string" ? value.replace(QUOTED_PATTERN, "$2") : value);

function readFilterClauses() {
  return getElement("filter").value.toLowerCase().split(CLAUSE_SEPARATOR_PATTERN).map(clause => clause.trim()).filter(Boolean);
}

function getSearchText(trial) {
  if (!searchTextCache.has(trial)) {
    const cells = tableState.columns.map(({ getCell }) => getCell(trial));
    searchTextCache.set(trial, [...cells, trial.error].join("\n").toLowerCase());
  }
  return searchTextCache.get(trial);
}

/** Return a predicate for `clause`: a comparison with a column, or else a substring of any cell or of the error. */
function compileClause(clause) {
  const [, columnName, operator, operandText] = clause.match(COMPARISON_PATTERN) ?? [];
  const column = findColumn(columnName);
  if (!column) return trial => getSearchText(trial).includes(clause);
  const operand = toComparable(stripQuotes(operandText));
  return trial => {
    const cell = toComparable(stripQuotes(column.getCell(trial)));
    return typeof cell === typeof operand ? OPERATORS[operator](compareValues(cell, operand)) : operator === "!=";
  };
}

function getDefaultSortValue(trial) {
  if (trial.number === run.summary.best_number) return -Infinity;
  return trial.status === "ok" ? run.summary.objectives[0].sign * trial.scores[0] : undefined;
}

function sortTrials(trials) {
  const { columns, sortKey, sortDirection } = tableState, column = columns.find(({ key }) => key === sortKey);
  const entries = trials.map(trial => ({ trial, value: column ? toComparable(column.getCell(trial)) : getDefaultSortValue(trial) }));
  // Empty cells come last in both directions.
  entries.sort((a, b) => (a.value === undefined) - (b.value === undefined) || sortDirection * compareValues(a.value, b.value));
  return entries.map(({ trial }) => trial);
}

function renderTable(stateChanges = {}) {
  Object.assign(tableState, stateChanges, { columns: buildColumns() });
  const predicates = readFilterClauses().map(compileClause);
  const failureGroup = run.summary.failure_groups.find(numbers => numbers.includes(tableState.failedTrialNumber));
  const trials = failureGroup?.map(getTrial) ?? run.trials;
  tableState.rows = sortTrials(trials.filter(trial => predicates.every(predicate => predicate(trial))));
  getElement("clear-failure-filter").hidden = !failureGroup;
  renderTablePage(tableState.pageIndex);
}

function createHeaderCell({ key, name }) {
  const isSorted = key === tableState.sortKey;
  const onclick = () => renderTable({ sortKey: key, sortDirection: isSorted ? -tableState.sortDirection : 1, pageIndex: 0 });
  const ariaSort = isSorted ? (tableState.sortDirection > 0 ? "ascending" : "descending") : null;
  return createElement("th", { ariaSort }, createElement("button", { onclick }, name));
}

function createTrialRow(trial) {
  // A click that ends a text selection does not open the dialog.
  const onclick = () => getSelection().isCollapsed && openTrialDialog(trial.number);
  const onkeydown = event => event.key === "Enter" && (event.preventDefault(), openTrialDialog(trial.number));
  const cells = tableState.columns.map(({ getCell }) => createElement("td", {}, getCell(trial) ?? ""));
  return createElement("tr", { onclick, onkeydown, tabIndex: 0 }, ...cells);
}

function describeEmptyTable() {
  const columnNames = readFilterClauses().map(clause => clause.match(COMPARISON_PATTERN)?.[1]);
  const unknownName = columnNames.find(name => name && !findColumn(name));
  return unknownName ? `No trial matches, and no column is named ${unknownName}` : "No trial matches";
}

function renderTablePage(pageIndex) {
  const { rows, columns } = tableState, lastPageIndex = Math.max(Math.ceil(rows.length / ROWS_PER_PAGE) - 1, 0);
  tableState.pageIndex = Math.min(pageIndex, lastPageIndex);
  const offset = tableState.pageIndex * ROWS_PER_PAGE, pageRows = rows.slice(offset, offset + ROWS_PER_PAGE);
  getElement("table").replaceChildren(
    createElement("thead", {}, createElement("tr", {}, ...columns.map(createHeaderCell))),
    createElement("tbody", {}, ...pageRows.map(createTrialRow)),
  );
  getElement("table-status").textContent = rows.length
    ? `${offset + 1} to ${offset + pageRows.length} of ${formatCount(rows.length, "trial")}`
    : describeEmptyTable();
  getElement("previous-page").disabled = tableState.pageIndex === 0;
  getElement("next-page").disabled = tableState.pageIndex === lastPageIndex;
}

getElement("filter").oninput = () => renderTable({ pageIndex: 0 });
getElement("clear-failure-filter").onclick = () => renderTable({ failedTrialNumber: null });
getElement("previous-page").onclick = () => renderTablePage(tableState.pageIndex - 1);
getElement("next-page").onclick = () => renderTablePage(tableState.pageIndex + 1);
