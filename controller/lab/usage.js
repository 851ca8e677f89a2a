
// Draws the page of `rrun usage`. Its rows are what a user did on a device in one step of time.
// `held` is a job's time, times its part of the device.

const rows = data.rows.map(([host, device, user, time, jobs, held, waited, longest, reserved]) =>
  ({ place: joined("/", host, device), device, user, time, jobs, held, waited, longest, reserved }));
const start = data.start - data.start % data.step;
const axis = timeAxis(start, data.end, data.step), period = data.step < DAY_S ? "hour" : "day";
const total = (some, field) => sum(some.map(row => row[field]));
const overTime = (some, field) => along(axis, some.map(row => [row.time, row[field]]));
const meanWait = some => total(some, "waited") / Math.max(total(some, "jobs"), 1);

function showSpan(seconds) {
  if (!seconds) return "–";
  if (seconds < 60) return showTime(seconds);
  const [value, unit] = seconds < HOUR_S ? [seconds / 60, "min"] : [seconds / HOUR_S, "h"];
  return `${(value < 100 ? +value.toPrecision(3) : Math.round(value)).toLocaleString("en")} ${unit}`;
}

// Where there are GPUs, the plots are about those. Jobs that held none are only in the tables.
const hasGpus = data.devices.length > 0 || rows.some(row => row.device);
const plotted = rows.filter(row => row.device || !hasGpus), what = hasGpus ? "GPU" : "host";
const users = [...groupBy(rows, row => row.user)].map(([name, own]) => ({ name, own }));
const weight = user => total(user.own, "held") + total(user.own, "reserved");
users.sort((a, b) => weight(b) - weight(a));
// If there are more users than colours, the least of them share the last.
const namedCount = users.length > PALETTE.length ? PALETTE.length - 1 : users.length;
const placeOfUser = new Map(users.map((user, i) => [user.name, Math.min(i, namedCount)]));

function seriesByUser(some, valuesOf) {
  return [...groupBy(some, row => placeOfUser.get(row.user))].sort(([a], [b]) => a - b)
    .map(([i, own]) => ({ name: i < namedCount ? users[i].name : "others", colour: PALETTE[i],
                          values: valuesOf(own) }))
    .filter(series => series.values.some(Boolean));
}

function timePanel(title, series, bars) {
  const peak = largest(series.flatMap(each => each.values.filter(Boolean)));
  const unit = peak >= HOUR_S ? HOUR_S : peak >= 120 ? 60 : 1;
  return plotPanel(title, { axis, series, bars, unit, show: showSpan });
}

function addPlots() {
  const waits = some => {
    const jobs = overTime(some, "jobs");
    return overTime(some, "waited").map((waited, i) => jobs[i] ? waited / jobs[i] : undefined);
  };
  const reserved = seriesByUser(plotted, own => overTime(own, "reserved"));
  addSection("plots", `Each ${period}`, "in UTC",
    timePanel(`Time that jobs held ${what}s`, seriesByUser(plotted, own => overTime(own, "held")),
              true),
    element("div", "panels", timePanel("Mean wait of a job", seriesByUser(plotted, waits), false),
            ...reserved.length ? [timePanel(`Time that ${what}s were reserved`, reserved, true)] : []));
}

const numbers = texts => texts.map(text => ["number", text]);
const FIGURES = ["Jobs", "Held", "Mean wait", "Longest wait", "Reserved"];
const figuresOf = some => numbers([
  total(some, "jobs").toLocaleString("en"), showSpan(total(some, "held")), showSpan(meanWait(some)),
  showSpan(largest(some.map(row => row.longest))), showSpan(total(some, "reserved"))]);

function addTable(id, title, remark, head, body) {
  addSection(id, title, remark, element("div", "panel", element("table", "",
    tableRow("th", head), ...body.map(cells => tableRow("td", cells)))));
}

function addUsers() {
  addTable("users", "Users", "an hour on one of four shares is held as 15 min",
           ["User", ...numbers(FIGURES)], users.map(({ name, own }) =>
    [["", colourKey(PALETTE[placeOfUser.get(name)]), name], ...figuresOf(own)]));
}

// A device that nobody used is listed too.
const models = new Map(data.devices.map(([host, id, model]) => [joined("/", host, id), model]));
const byPlace = groupBy(rows, row => row.place);
const places = [...new Set([...models.keys(), ...byPlace.keys()])].sort(compareText);
const span = Math.max(data.end - data.start, 1);

function addPlaces() {
  addTable("devices", hasGpus ? "Devices" : "Hosts", `with how much of each ${period} was held`,
    [hasGpus ? "Device" : "Host", ...numbers(["In use", ...FIGURES]), ""], places.map(place => {
      const own = byPlace.get(place) ?? [];
      const series = seriesByUser(own, some => overTime(some, "held").map(held => held / data.step));
      const kind = own.length && !own[0].device && hasGpus ? "jobs with no GPU" : models.get(place);
      return [["", place, element("small", "", kind ?? "")],
              ["number", showPercent(total(own, "held") / span)], ...figuresOf(own),
              ["strip", plot({ axis, series, bars: true, bare: true, top: 1, show: showPercent })]];
    }));
}

const deviceCount = new Set([...models.keys(), ...plotted.map(row => row.place)]).size;
setUpPage("Usage", !rows.length ? [] : [
  [showPercent(total(plotted, "held") / span / deviceCount), `of ${plural(deviceCount, what)} in use`],
  [total(rows, "jobs").toLocaleString("en"), `jobs of ${plural(users.length, "user")}`],
  [showSpan(meanWait(rows)), "mean wait"],
  [showSpan(total(rows, "reserved")), "reserved"]], data.notices);
if (rows.length) {
  addPlots();
  addUsers();
  addPlaces();
}
