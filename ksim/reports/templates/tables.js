// Sorting and filtering. Without it, a table shows all its rows.

const LEAST_ROWS_TO_FILTER = 6;
const NATURALLY = new Intl.Collator("en", { numeric: true });

/** Amounts come first, then words, then empty cells. Only the first two turn round. */
function sortRows(rows, column, direction) {
  const keys = new Map();
  for (const row of rows) {
    const text = row.cells[column].dataset.order ?? row.cells[column].textContent;
    const amount = amountIn(text);
    keys.set(row, { text, amount, rank: text ? +Number.isNaN(amount) : 2 });
  }
  rows.sort((first, second) => {
    const [a, b] = [keys.get(first), keys.get(second)];
    return a.rank - b.rank || direction * (a.amount - b.amount || NATURALLY.compare(a.text, b.text));
  });
}

/** `data-first` on the box says how many rows show until all are asked for. */
function enliven(box) {
  const table = box.querySelector("table");
  const rows = [...table.tBodies[0].rows];
  const heads = [...table.tHead.rows[0].cells];
  const filter = make("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter the table" });
  const more = make("button");
  const none = make("p", { className: "faint", role: "status" });
  let most = +(box.dataset.first ?? Infinity);

  function update() {
    const words = filter.value.toLowerCase().split(/\s+/);
    let found = 0;
    for (const row of rows) {
      const text = [...row.cells].map((cell) => cell.textContent.toLowerCase()).join(" ");
      row.hidden = !words.every((word) => text.includes(word)) || ++found > most;
    }
    more.hidden = found <= most;
    more.textContent = `Show all ${number(found)}`;
    none.textContent = found ? "" : "No row matches.";
  }

  function sortBy(head) {
    const direction = head.ariaSort === "ascending" ? -1 : 1;
    for (const other of heads) other.ariaSort = null;
    head.ariaSort = direction > 0 ? "ascending" : "descending";
    sortRows(rows, head.cellIndex, direction);
    table.tBodies[0].append(...rows);
    update();
  }

  for (const head of rows.length > 1 ? heads : []) {
    if (head.textContent) head.replaceChildren(make("button", { onclick: () => sortBy(head) }, head.textContent));
  }
  filter.oninput = update;
  more.onclick = () => {
    most = Infinity;
    update();
  };
  if (rows.length >= LEAST_ROWS_TO_FILTER) box.prepend(filter);
  box.append(more, none);
  update();
  return box;
}

function tableOf(heads, rows, numbers = []) {
  const cells = (tag) => (cell, column) => make(tag, { className: numbers.includes(column) ? "number" : "" }, cell);
  const table = make(
    "table",
    {},
    make("thead", {}, make("tr", {}, heads.map(cells("th")))),
    make("tbody", {}, rows.map((row) => make("tr", {}, row.map(cells("td"))))),
  );
  return enliven(make("div", { className: "table" }, make("div", { className: "wide", tabIndex: 0 }, table)));
}
