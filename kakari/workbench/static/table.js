// A sortable table with expandable rows.
import { createButton, setChildrenKeepingFocus } from "./controls.js";
import { createElement } from "./dom.js";
import { createMessage } from "./i18n.js";

function formatValue(value, decimals) {
  if (typeof value === "boolean") return value ? createMessage("yes") : createMessage("no");
  return typeof value === "number" ? value.toFixed(decimals) : value;
}

function compareValues(a, b) {
  if (typeof a === "number" || typeof b === "number") return (a ?? -Number.MAX_VALUE) - (b ?? -Number.MAX_VALUE);
  return String(a ?? "").localeCompare(String(b ?? ""), "ja");
}

/**
 * Creates a table. A column is {title, value(row)}, with an optional `cell(row)` that renders the value.
 * `renderDetail(row)` returns the content of an expanded row, or a falsy value if the row has none.
 */
export function createTable(columns, rows, renderDetail) {
  const element = createElement("div", { class: "scrolling" });
  const isNumeric = columns.map(({ value }) => rows.some((row) => typeof value(row) === "number"));
  const decimals = columns.map(({ value }) =>
    rows.some((row) => typeof value(row) === "number" && value(row) % 1) ? 2 : 0,
  );
  const expandedRows = new Set();
  let order = [...rows.keys()];
  let sortColumnIndex = null;
  let isDescending = false;

  function sortByColumn(columnIndex) {
    isDescending = sortColumnIndex === columnIndex ? !isDescending : isNumeric[columnIndex];
    sortColumnIndex = columnIndex;
    const { value } = columns[columnIndex];
    order = order.toSorted((a, b) => (isDescending ? -1 : 1) * compareValues(value(rows[a]), value(rows[b])));
    renderTable();
  }

  function toggleRow(rowIndex) {
    if (!expandedRows.delete(rowIndex)) expandedRows.add(rowIndex);
    renderTable();
  }

  function renderRow(rowIndex) {
    const row = rows[rowIndex];
    const detail = renderDetail?.(row);
    const isExpanded = expandedRows.has(rowIndex);
    const expandButton =
      detail &&
      createButton(isExpanded ? "▾" : "▸", () => toggleRow(rowIndex), {
        class: "quiet",
        "aria-label": createMessage("Details"),
        "aria-expanded": String(isExpanded),
        "data-focus": `row-${rowIndex}`,
      });
    const cells = columns.map(({ value, cell }, columnIndex) =>
      createElement(
        "td",
        { class: isNumeric[columnIndex] && "number" },
        cell ? cell(row) : formatValue(value(row), decimals[columnIndex]),
      ),
    );
    return [
      createElement("tr", null, renderDetail && createElement("td", { class: "opener" }, expandButton), cells),
      isExpanded &&
        createElement(
          "tr",
          { class: "detail" },
          createElement("td", { colspan: columns.length + 1 }, createElement("div", { class: "stack" }, detail)),
        ),
    ];
  }

  function renderTable() {
    const headings = columns.map(({ title }, columnIndex) =>
      createElement(
        "th",
        {
          class: isNumeric[columnIndex] && "number",
          "aria-sort": columnIndex === sortColumnIndex && (isDescending ? "descending" : "ascending"),
        },
        createButton(title, () => sortByColumn(columnIndex), { class: "link", "data-focus": `column-${columnIndex}` }),
      ),
    );
    setChildrenKeepingFocus(
      element,
      createElement(
        "table",
        null,
        createElement("thead", null, createElement("tr", null, renderDetail && createElement("th"), headings)),
        createElement("tbody", null, order.map(renderRow)),
      ),
    );
  }

  renderTable();
  return element;
}

/** Creates a card for a table of a command's report. */
export function createReportTable({ title, columns, rows }) {
  const columnDefinitions = columns.map((name, columnIndex) => ({
    title: createMessage(name),
    value: (row) => row[columnIndex],
  }));
  return createElement(
    "div",
    { class: "card" },
    title && createElement("h2", null, createMessage(title)),
    createTable(columnDefinitions, rows),
  );
}
