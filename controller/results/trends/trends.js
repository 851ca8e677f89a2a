
// Draws the page of `rrun trends`. A trend's `days` hold a day, its passes, its failures and the
// mean time of a pass in ms.

const ROWS_AT_ONCE = 20;
const days = timeAxis(data.first_day * DAY_S, (data.last_day + 1) * DAY_S, DAY_S);
const byDay = (rows, valueOf) => along(days, rows.map(row => [row[0] * DAY_S, valueOf(row)]));

function outcomeStrip(trend) {
  const passes = byDay(trend.days, row => row[1]), failures = byDay(trend.days, row => row[2]);
  const part = counts => counts.map((count, i) => count / (passes[i] + failures[i]));
  return plot({
    axis: days, bars: true, bare: true,
    series: [{ values: part(failures), colour: "var(--bad)" },
             { values: part(passes), colour: "color-mix(in srgb, var(--good) 25%, transparent)" }],
    describe: i => passes[i] === undefined ? "did not run"
      : `failed ${failures[i]} of ${passes[i] + failures[i]}`,
  });
}

// A step within the last few days shows only from run to run.
function timeStrip(trend) {
  const passed = trend.days.filter(row => row[1]), byRun = trend.times && passed.length < 5;
  const axis = !byRun ? days : { count: trend.times.length,
                                 name: i => `run ${i + 1} of the last ${trend.times.length}` };
  const values = byRun ? trend.times.map(ms => ms / 1000) : byDay(passed, row => row[3] / 1000);
  return plot({ axis, bare: true, series: [{ values, colour: "var(--known)" }], show: showTime });
}

function trendRow(trend, strip) {
  const [first, ...rest] = trend.text.split("; "), cause = trend.last_failure?.reason;
  const details = [...rest, ...cause ? [`now: ${cause.split("\n")[0]}`] : []];
  return tableRow("td", [["subject", element("code", "", trend.name)],
                         ["", first, ...details.map(text => element("small", "", text))],
                         ...strip ? [["strip", strip(trend)]] : []]);
}

function addKind(kind, title, remark, strip) {
  const { count, first } = data[kind];
  if (!count) return undefined;
  const table = element("table", "list"), more = element("button", "");
  more.onclick = () => {
    table.append(...first.slice(table.rows.length, table.rows.length + ROWS_AT_ONCE)
      .map(trend => trendRow(trend, strip)));
    const left = count - table.rows.length;
    more.hidden = !left;
    more.disabled = table.rows.length === first.length;
    more.textContent = more.disabled ? `--json has ${left} more` : `Show more (${left} left)`;
  };
  more.onclick();
  return addSection(kind, title, remark, element("div", "panel", table), more);
}

function addTotals() {
  const rows = Object.entries(data.days).map(([day, counts]) => [+day, ...counts]);
  if (!rows.length) return;
  const passes = byDay(rows, row => row[1]), failures = byDay(rows, row => row[2]);
  addSection("totals", "Each day", "in UTC", element("div", "panels",
    plotPanel("Attempts", {
      axis: days, bars: true, top: 4, show: count => count.toLocaleString("en"),
      series: [{ name: "passed", values: passes,
                 colour: "color-mix(in srgb, var(--good) 55%, transparent)" },
               { name: "failed", values: failures, colour: "var(--bad)" }] }),
    plotPanel("Attempts that failed, as expected or not", {
      axis: days, show: showPercent,
      series: [{ colour: "var(--bad)",
                 values: byDay(rows, row => row[2] / Math.max(row[1] + row[2], 1)) }] })));
}

// A slow host has a colour of its own even among many.
function addPaces() {
  const isSlow = pace =>
    data["slow-host"].first.some(slow => slow.host === pace.host && (slow.model ?? "") === pace.model);
  const panels = [...groupBy(data.paces, pace => pace.model)].map(([model, paces]) => {
    paces.sort((a, b) => isSlow(b) - isSlow(a) || compareText(a.host, b.host));
    return plotPanel(model || "No GPU", {
      axis: days, top: 1, show: ratio => `${+ratio.toFixed(2)}×`,
      series: paces.map((pace, i) => ({
        name: pace.host, values: byDay(pace.days, row => row[1]),
        colour: PALETTE[Math.min(i, PALETTE.length - 1)] })) });
  });
  if (panels.length)
    addSection("paces", "Hosts beside their like",
               "a test's time there, over its usual time on hosts with that model",
               element("div", "panels", ...panels));
}

const figure = (kind, label, tone) => [data[kind].count, label, data[kind].count ? tone : ""];
setUpPage("Trends", [figure("broken", "broken", "fail"), figure("flaky", "flaky", "flaky"),
                     figure("slower", "slower", "xfail"),
                     figure("slow-host", data["slow-host"].count === 1 ? "slow host" : "slow hosts",
                            "xfail")]);
addTotals();
addKind("broken", "Broken", "the newest first, with the part of each day's attempts that failed",
        outcomeStrip);
addKind("flaky", "Flaky", "the flakiest first", outcomeStrip);
addKind("slower", "Slower", "the most lost time first, with the time of a pass", timeStrip);
addKind("slow-host", "Slow hosts", "over the last 7 days");
addPaces();
