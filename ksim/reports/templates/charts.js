// Draws the charts of layout.py with Plotly, in the page's colours and ksim's units.

const TIME_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];
const ROW_HEIGHT = 40;
const HOVER_POINTS = 400;
const MOST_NAMED_MARKS = 4;
const DARK = matchMedia("(prefers-color-scheme: dark)");

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const colourName = (line) => (typeof line.colour === "number" ? `line-${line.colour}` : line.colour);
/** Plotly reads tags and formulas in any text, and fields in some. */
const literal = (text) => text.replace(/[&<>%$]/g, (letter) => `&#${letter.charCodeAt(0)};`);

function roundStep(least, unit) {
  if (unit === "seconds" && least >= 1) {
    return TIME_STEPS.find((step) => step >= least) ?? roundStep(least / 86400) * 86400;
  }
  const scale = unit === "bytes" ? 1024 ** powerOf1024(least) : 1;
  const decade = scale * 10 ** Math.floor(Math.log10(least / scale));
  return [1, 2, 5, 10].map((factor) => factor * decade).find((step) => step >= least);
}

function axis(range, unit, most, whole) {
  const step = Math.max(roundStep((range[1] - range[0]) / most, unit), whole ? 1 : 0);
  const tickvals = [];
  for (let index = Math.ceil(range[0] / step); index * step <= range[1]; index++) tickvals.push(index * step + 0);
  const ticktext = tickvals.map((value) => inUnit(value, unit));
  return { range, tickvals, ticktext, gridcolor: colour("rule"), zeroline: false, fixedrange: true };
}

function curve(line) {
  return {
    x: line.x,
    y: line.y,
    mode: line.x.length > 1 ? "lines" : "markers",
    line: { shape: "hv", width: line.dashed ? 2.2 : 1.8, color: colour(colourName(line)), dash: line.dashed ? "dot" : "solid" },
    hoverinfo: "skip",
  };
}

const readingOf = (line, time, unit) => inUnit(line.y[lastUpTo(line.x, time)] ?? null, unit);

/** Unseen points to hover over. A curve's own nearest point may lie ahead, and have another value. */
function readings({ lines, unit }, [start, stop], height) {
  const step = roundStep((stop - start) / HOVER_POINTS, "seconds");
  const first = Math.ceil(start / step);
  const x = Array.from({ length: Math.floor(stop / step) - first + 1 }, (_, index) => (first + index) * step);
  const told = (time) => lines.map((line) => `${literal(line.name)}: <b>${readingOf(line, time, unit)}</b>`);
  const hovertext = x.map((time) => [`At ${duration(time)}`, ...told(time)].join("<br>"));
  return { x, y: x.map(() => height), mode: "lines", opacity: 0, hovertext, hoverinfo: "text" };
}

function bars(line, chart) {
  const fill = colour(colourName(line));
  const when = (index) => (chart.end === null ? "" : `, from ${duration(line.base[index])}`);
  return {
    type: "bar",
    orientation: "h",
    x: line.x,
    y: line.y,
    base: line.base.length ? line.base : 0,
    width: 0.32,
    // The outline keeps a bar of no length in view.
    marker: { color: fill, line: { color: fill, width: line.text.map((text) => (text ? 1.5 : 0)) } },
    error_x: { array: line.margin, visible: line.margin.some(Boolean), color: colour("text"), thickness: 1.5 },
    hovertext: line.text.map((text, index) => literal(text) + when(index)),
    hovertemplate: "%{hovertext}<extra></extra>",
  };
}

/** One chart. `onZoom` and `onPick` let charts move together; without them it zooms alone. */
class Plot {
  constructor(figure, chart, { height = 240, onZoom = (range) => this.zoom(range), onPick } = {}) {
    Object.assign(this, { chart, onZoom, onPick, range: null, time: null });
    this.hasRows = chart.rows.length > 0;
    this.margin = { l: this.hasRows ? 10 : 52, r: 14, t: this.namedMarks().length ? 18 : 6, b: 24 };
    this.height = this.hasRows ? chart.rows.length * ROW_HEIGHT + this.margin.t + this.margin.b : height;
    this.readings = chart.lines.map(() => make("b"));
    this.area = make("div", { className: "plot", role: "img", ariaLabel: [chart.title, ...chart.rows].join("; ") });
    this.cursor = make("div", { className: "cursor", hidden: true });
    this.canvas = make("div", { className: "canvas", style: `height:${this.height}px` }, this.area, this.cursor);
    figure.replaceChildren(this.caption(), this.canvas);
    // A folded chart has no width, so it is drawn when it is unfolded.
    new ResizeObserver(() => setTimeout(() => this.fit())).observe(this.canvas);
    DARK.addEventListener("change", () => this.draw());
  }

  namedMarks() {
    return this.chart.marks.length <= MOST_NAMED_MARKS && !this.onPick ? this.chart.marks : [];
  }

  caption() {
    const { title, note, lines } = this.chart;
    const keys = lines.map((line, index) => {
      const style = `color:var(--${colourName(line)});border-top-style:${line.dashed ? "dotted" : ""}`;
      const key = make("i", { className: this.hasRows ? "bar-key" : "line-key", style });
      return make("span", {}, key, line.name, this.readings[index]);
    });
    const needsKeys = lines.length > 1 || this.onPick || typeof lines[0]?.colour === "string";
    const legend = needsKeys && make("p", { className: "legend" }, keys);
    return make("figcaption", {}, make("b", {}, title), make("span", { className: "faint" }, note), legend);
  }

  extent() {
    let [low, high] = [0, 0];
    for (const line of this.chart.lines) {
      (this.hasRows ? line.x : line.y).forEach((value, index) => {
        const [tip, margin] = [value + (line.base?.[index] ?? 0), line.margin?.[index] ?? 0];
        [low, high] = [Math.min(low, tip), Math.max(high, tip + margin)];
      });
    }
    return [low * 1.05, high * 1.05 || 1];
  }

  shownRange() {
    return this.range ?? (this.chart.end === null ? this.extent() : [0, this.chart.end || 1]);
  }

  /** Names stand above their bars, where they have the page's whole width. */
  rowLabels() {
    const font = { color: colour("text"), size: 13 };
    return this.chart.rows.map(([name, value], row) => {
      const room = Math.max(Math.floor(this.canvas.clientWidth / 7.5) - value.length - 3, 12);
      const short = name.length > room ? `${name.slice(0, room / 3)}…${name.slice((-2 * room) / 3)}` : name;
      const text = literal(short) + `  <b>${literal(value)}</b>`;
      return { text, x: 0, xref: "paper", y: row - 0.2, yanchor: "bottom", bgcolor: colour("page"), borderpad: 0, font };
    });
  }

  layout() {
    const { chart, hasRows } = this;
    const [range, width, [low, high]] = [this.shownRange(), this.canvas.clientWidth, this.extent()];
    const whole = (values) => chart.unit === "number" && chart.lines.every((line) => line[values].every(Number.isInteger));
    const inView = ([time]) => range[0] <= time && time <= range[1];
    const markLabels = this.namedMarks().filter(inView).map(([x, name]) => (
      { text: literal(name.slice(0, 30)), x, y: 1, yref: "paper", yanchor: "bottom", xanchor: "auto" }
    ));
    const tracks = chart.rows.map((_, row) => (
      { x0: 0, x1: 1, xref: "paper", y0: row - 0.16, y1: row + 0.16, fillcolor: colour("panel"), line: { width: 0 } }
    ));
    const dotted = { color: colour("faint"), width: 1, dash: "dot" };
    const marks = chart.marks.filter(inView).map(([x]) => (
      { type: "line", x0: x, x1: x, y0: 0, y1: 1, yref: "paper", line: dotted }
    ));
    return {
      width,
      height: this.height,
      margin: { ...this.margin, autoexpand: false },
      font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: colour("faint") },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      showlegend: false,
      barmode: "overlay",
      // On a touch screen a drag has to scroll the page.
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
      hovermode: "closest",
      hoverdistance: hasRows ? 20 : -1,
      hoverlabel: { align: "left", bgcolor: colour("panel"), bordercolor: colour("rule"), font: { color: colour("text") } },
      xaxis: {
        ...axis([...range], chart.end === null ? chart.unit : "seconds", width / 80, hasRows && whole("x")),
        fixedrange: chart.end === null,
        showgrid: false,
        showline: true,
        linecolor: colour("rule"),
        ticks: "outside",
        tickcolor: colour("rule"),
        showspikes: !hasRows,
        spikemode: "across",
        spikethickness: 1,
        spikecolor: colour("faint"),
      },
      yaxis: hasRows
        ? { range: [chart.rows.length - 0.6, -0.7], visible: false, fixedrange: true }
        : { ...axis([low - 0.02 * high, high], chart.unit, this.height / 30, whole("y")), ticklabelstandoff: 6 },
      shapes: [...tracks, ...marks].map((shape) => ({ layer: "below", ...shape })),
      annotations: [...this.rowLabels(), ...markLabels].map((label) => ({ showarrow: false, xanchor: "left", ...label })),
    };
  }

  fit() {
    if (this.canvas.clientWidth !== this.area.layout?.width) this.draw();
  }

  draw() {
    if (!this.canvas.clientWidth) return;
    const isNew = !this.area.data;
    const { chart } = this;
    const traces = this.hasRows
      ? chart.lines.map((line) => bars(line, chart))
      : [...chart.lines.map(curve), readings(chart, this.shownRange(), this.extent()[1] / 2)];
    Plotly.react(this.area, traces, this.layout(), { displayModeBar: false, showTips: false, doubleClick: false });
    this.point(this.time);
    if (!isNew) return;
    this.area.on("plotly_relayout", () => this.onZoom([...this.area.layout.xaxis.range]));
    this.area.on("plotly_doubleclick", () => this.onZoom(null));
    this.area.on("plotly_click", ({ points }) => this.onPick?.(points[0].x));
  }

  plotWidth() {
    return this.canvas.clientWidth - this.margin.l - this.margin.r;
  }

  zoom(range) {
    this.range = range;
    this.draw();
  }

  /** Mark a time, and give each curve's value there in the legend. */
  point(time) {
    this.time = time;
    if (time === null) return;
    const [start, stop] = this.shownRange();
    this.cursor.hidden = time < start || time > stop;
    this.cursor.style.left = `${this.margin.l - 1 + (this.plotWidth() * (time - start)) / (stop - start)}px`;
    this.chart.lines.forEach((line, index) => {
      this.readings[index].textContent = readingOf(line, time, this.chart.unit);
    });
  }
}
