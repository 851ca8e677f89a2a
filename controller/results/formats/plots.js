
// Plots over time, as SVG, and the parts of the pages that hold them.

const HOUR_S = 3600, DAY_S = 86400;
// People with the common kinds of colour blindness can tell these apart. The last is for the rest.
const PALETTE = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7b5ea7",
                 "#8893a5"];
const sum = values => values.reduce((total, value) => total + value, 0);
const largest = values => values.reduce((most, value) => Math.max(most, value), 0);
const isoOf = seconds => new Date(seconds * 1000).toISOString();
const showPercent = part => `${+(100 * part).toPrecision(part < 0.1 ? 2 : 3)}%`;

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// An axis is `count` periods of `step` seconds from `start`. Its labels are dates in UTC.
function timeAxis(start, end, step) {
  const count = Math.max(1, Math.ceil((end - start) / step)), timeAt = i => start + i * step;
  const day = new Intl.DateTimeFormat("en", { month: "short", day: "numeric", timeZone: "UTC" });
  const strides = step < DAY_S ? [1, 2, 3, 6, 12, 24, 48, 96] : [1, 2, 7, 14, 28, 56, 112, 364];
  return {
    count, step,
    indexOf: time => Math.floor((time - start) / step),
    name: i => step < DAY_S ? `${isoOf(timeAt(i)).slice(0, 16).replace("T", " ")} UTC`
      : isoOf(timeAt(i)).slice(0, 10),
    ticks(most) {
      const stride = strides.find(each => count / each <= most) ?? strides.at(-1);
      // 1970 began on a Thursday, and weeks are marked on Mondays.
      const isTick = i => (timeAt(i) / step - (step < DAY_S ? 0 : 4)) % stride === 0;
      return [...Array(count).keys()].filter(isTick).map(i => [i, timeAt(i) % DAY_S
        ? isoOf(timeAt(i)).slice(11, 16) : day.format(timeAt(i) * 1000)]);
    },
  };
}

// A value for each period of the axis, from pairs of a time and a value. Others stay undefined.
function along(axis, pairs) {
  const values = Array(axis.count).fill(undefined);
  for (const [time, value] of pairs) {
    const i = axis.indexOf(time);
    if (i >= 0 && i < axis.count) values[i] = (values[i] ?? 0) + value;
  }
  return values;
}

function roundStep(rough) {
  const power = 10 ** Math.floor(Math.log10(rough));
  return [1, 2, 5, 10].find(factor => factor * power >= rough) * power;
}

function addBars(svg, series, { x, y, slot }) {
  const below = [], gap = slot > 4 ? Math.min(slot / 5, 6) : 0, width = Math.min(slot - gap, 60);
  for (const { values, colour } of series) {
    values.forEach((value, i) => {
      if (!value) return;
      const base = below[i] ?? 0, top = y(below[i] = base + value);
      svg.append(shape("rect", { class: "bar", x: x(i) - width / 2, width, y: top, fill: colour,
                                 height: Math.max(y(base) - top, 0.5) }));
    });
  }
}

// A curve breaks off where there is no value, and a value that stands alone is a dot.
function addCurves(svg, series, { x, y }) {
  for (const { values, colour } of series) {
    const pieces = [];
    values.forEach((value, i) => {
      if (value === undefined) return;
      if (values[i - 1] === undefined) pieces.push([]);
      pieces.at(-1).push([x(i), y(value)]);
    });
    svg.append(...pieces.map(points => points.length > 1
      ? shape("polyline", { class: "curve", stroke: colour, points: points.join(" ") })
      : shape("circle", { cx: points[0][0], cy: points[0][1], r: 2.5, fill: colour })));
  }
}

function drawPlot(width, { axis, series, bars, height, bare, show, unit = 1, top = 0, describe }) {
  const svg = shape("svg", {}), periods = [...Array(axis.count).keys()];
  const valuesAt = i => series.map(each => each.values[i] ?? 0);
  const peak = Math.max(top, largest(periods.map(i => (bars ? sum : largest)(valuesAt(i))))) || unit;
  const step = roundStep(peak / unit / 4) * unit;
  const most = bare ? peak : Math.ceil(peak / step - 1e-9) * step;
  const [left, above, beneath] = bare ? [0, bars ? 0 : 4, 0] : [52, 8, 20], slot = (width - left) / axis.count;
  const x = i => left + (i + 0.5) * slot;
  const y = value => above + (1 - value / most) * (height - above - beneath);
  for (let value = 0; value <= (bare ? 0 : most * 1.001); value += step) {
    svg.append(shape("line", { class: "rule", x1: left, x2: width, y1: y(value), y2: y(value) }));
    if (!bare)
      svg.append(shape("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" },
                       value ? show(value) : "0"));
  }
  for (const [i, label] of bare ? [] : axis.ticks(width / 75))
    svg.append(shape("text", { x: x(i), y: height - 4, "text-anchor": "middle" }, label));
  (bars ? addBars : addCurves)(svg, series, { x, y, slot });

  const spot = shape("rect", { class: "spot", y: 0, width: slot, height, x: left });
  svg.append(spot);
  svg.onmousemove = svg.onclick = event => {
    const at = (event.clientX - svg.getBoundingClientRect().left - left) / slot;
    const i = Math.min(Math.max(Math.floor(at), 0), axis.count - 1);
    spot.setAttribute("x", left + i * slot);
    const lines = describe ? [describe(i)] : series.map(({ name, values }) =>
      values[i] ? joined(": ", name, show(values[i])) : "");
    showTip(event, joined("\n", axis.name(i), ...lines));
  };
  svg.onmouseleave = () => byId("tip").hidden = true;
  return svg;
}

function showTip({ clientX, clientY }, text) {
  const tip = byId("tip");
  tip.textContent = text;
  tip.hidden = false;
  tip.style.left = "0";
  tip.style.left = `${Math.max(0, Math.min(clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${Math.min(clientY + 14, innerHeight - tip.offsetHeight - 4)}px`;
}

// A plot is drawn once it has a width, and again when that changes.
const plotSettings = new WeakMap();
const plotWatcher = new ResizeObserver(changes => {
  for (const { target, contentRect } of changes)
    if (contentRect.width)
      target.replaceChildren(drawPlot(contentRect.width, plotSettings.get(target)));
});

// `series` have a name, a colour and values. They are stacked `bars`, or else curves. A `bare` plot
// has no labels. Rules lie at round multiples of `unit`, and reach at least `top`.
function plot(settings) {
  const node = element("div", settings.bare ? "plot bare" : "plot");
  settings.height ??= settings.bare ? 34 : 170;
  node.style.height = `${settings.height}px`;
  plotSettings.set(node, settings);
  plotWatcher.observe(node);
  return node;
}

function colourKey(colour) {
  const key = element("span", "key");
  key.style.background = colour;
  return key;
}

function plotPanel(title, settings) {
  const keys = settings.series.filter(each => each.name)
    .map(({ name, colour }) => element("span", "", colourKey(colour), name));
  return element("div", "panel", element("h3", "", title), plot(settings),
                 element("div", "legend", ...keys));
}

// A cell is its content, or a pair of a class and its content.
function tableRow(tag, cells) {
  return element("tr", "", ...cells.map(cell =>
    Array.isArray(cell) ? element(tag, ...cell) : element(tag, "", cell)));
}

function addSection(id, title, remark, ...children) {
  const section = element("section", "", element("h2", "", title, element("small", "", remark)),
                          ...children);
  section.id = id;
  byId("main").append(section);
  return section;
}

function setUpPage(title, figures, notices = []) {
  document.title = `rrun: ${title.toLowerCase()}`;
  byId("title").textContent = title;
  byId("notices").append(...notices.map(text => element("p", "", text)));
  byId("figures").append(...figures.map(([value, label, tone = ""]) =>
    element("div", `figure ${tone}`, element("b", "", value), label)));
}
