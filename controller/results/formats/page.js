
// Draws the report from the JSON that html.c puts in the page. The grid holds just the rows in
// view and the timeline is a canvas, so the page's cost hardly grows with the run.

const { run, results } = data;

// The worst first.
const STATUSES = ["crash", "timeout", "oom", "fail", "not-run", "xpass", "lost", "flaky", "xfail",
                  "skip", "pass"];
const rank = status => STATUSES.indexOf(status);
const isUrgent = status => rank(status) <= rank("flaky");
const ROW_PX = 26, AXIS_PX = 20, PAGE_SIZE = 50, FIRST_FAILURES = 10, COLUMNS_MAX = 32;

const placeOf = attempt => joined("/", attempt.host, attempt.device);
const kindOf = attempt =>
  joined(", ", attempt.model, attempt.driver && `driver ${attempt.driver}`);
const attemptsOf = result => [...result.earlier ?? [], result];

// One result ------------------------------------------------------------------------------------

function addAttempt(card, attempt) {
  const where = joined(", ", placeOf(attempt), kindOf(attempt));
  if (where) card.append(element("p", "", `On ${where}, for ${showTime(attempt.duration_s)}`));
  const parts = [["Reason", attempt.cause], ["Notes", attempt.notes?.join("\n")],
                 ["Evidence", attempt.evidence], ["stdout", attempt.stdout],
                 ["stderr", attempt.stderr], ["Run it again", attempt.repro, "repro"]];
  for (const [label, text, className = ""] of parts)
    if (text) card.append(element("h4", "", label), element("pre", className, text));
  if (run.setups[attempt.setup])
    card.append(element("details", "", element("summary", "", "What it ran on"),
                        element("pre", "", run.setups[attempt.setup])));
}

function resultCard(result, isOpen) {
  const badge = element("span", `badge ${result.status}`, result.status);
  badge.classList.toggle("urgent", isUrgent(result.status));
  const name = result.row + (result.repeat ? ` #${result.repeat}` : "");
  const brief = joined(": ", placeOf(result), result.cause?.split("\n")[0]);
  const card = element("details", "result",
    element("summary", "", badge, element("code", "", name), element("small", "", brief),
            ...result.why ? [element("span", "why", result.why)] : []));
  const fill = () => {
    if (card.childElementCount > 1) return;
    attemptsOf(result).forEach((attempt, i, all) => {
      const status = { flaky: "pass", lost: "no verdict" }[attempt.status] ?? attempt.status;
      if (all.length > 1) card.append(element("h3", "", `Attempt ${i + 1}: ${status}`));
      addAttempt(card, attempt);
    });
  };
  card.ontoggle = fill;
  card.open = isOpen;
  if (isOpen) fill();
  return card;
}

function choose(chosen) {
  byId("chosen-results").replaceChildren(
    ...chosen.slice(0, PAGE_SIZE).map((result, i) => resultCard(result, i === 0)));
  byId("chosen").showModal();
}

// The grid --------------------------------------------------------------------------------------

let rows = [], columns = [], columnOf;

// A test of a matrix that never started stands where the rest of its cell ran.
function settlePlaces() {
  for (const [cell, all] of groupBy(results, result => result.cell)) {
    const places = new Set(all.map(placeOf).filter(Boolean));
    const usual = cell && places.size === 1 ? [...places][0] : cell ?? "";
    for (const result of all) result.place = placeOf(result) || usual;
  }
}

function gridCell(here) {
  if (!here) return element("div", "cell");
  const { status, duration_s } = here[0];
  const alike = here.filter(result => result.status === status).length;
  const text = here.length > 1 ? `${status} ${alike}/${here.length}`
    : status === "pass" ? `pass, ${showTime(duration_s)}` : status;
  const button = element("button", status + (isUrgent(status) ? " urgent" : ""), text);
  button.onclick = () => choose(here);
  return element("div", "cell", button);
}

function drawRows() {
  const first = Math.max(0, Math.floor(byId("grid").scrollTop / ROW_PX) - 5);
  const inView = rows.slice(first, first + Math.ceil(innerHeight / ROW_PX));
  byId("rows").replaceChildren(...inView.map(([name, all], i) => {
    const cells = groupBy(all, columnOf), label = element("div", "name", name);
    const row = element("div", "row", label, ...columns.map(place => gridCell(cells.get(place))));
    label.title = name;
    row.style.top = `${(first + i) * ROW_PX}px`;
    return row;
  }));
}

function drawGrid(matching) {
  const byKind = new Set(matching.map(result => result.place)).size > COLUMNS_MAX;
  const topOf = result => byKind ? result.host ? kindOf(result) || "no GPU" : "" : result.place;
  columnOf = result => joined("\n", topOf(result), result.layers);
  byId("grid-title").textContent = byKind ? "Tests by kind of device" : "Tests by device";
  const places = groupBy(matching, columnOf);
  rows = [...groupBy(matching, result => result.gridRow)];
  columns = [...places.keys()].sort((a, b) => !a - !b || compareText(a, b));
  byId("columns").replaceChildren(element("div", "name"), ...columns.map(place => {
    const here = places.get(place);
    const kind = byKind ? plural(new Set(here.map(result => result.place)).size, "device")
      : [...new Set(here.map(kindOf).filter(Boolean))].sort(compareText).join("; ");
    const heading = element("div", "cell", element("b", "", topOf(here[0]) || "no runner"),
                            ...here[0].layers ? [element("small", "", here[0].layers)] : [],
                            element("small", "", kind));
    heading.title = joined("\n", place, kind);
    return heading;
  }));
  byId("grid").style.setProperty("--columns", columns.length);
  byId("rows").style.height = `${rows.length * ROW_PX}px`;
  byId("grid").scrollTop = 0;
  drawRows();
}

// The timeline ----------------------------------------------------------------------------------

// A lane is a device, and has a track for each test that it ran at one time.
function layOutLanes() {
  const bars = results.flatMap(result => attemptsOf(result).flatMap(attempt =>
    !attempt.host || !attempt.duration_s ? [] : (attempt.device ?? "").split(",").map(device => ({
      lane: joined("/", attempt.host, device), result, status: attempt.status,
      start: attempt.start_s, end: attempt.start_s + attempt.duration_s }))));
  bars.sort((a, b) => a.start - b.start);
  const groups = [...groupBy(bars, bar => bar.lane)].sort(([a], [b]) => compareText(a, b));
  let top = AXIS_PX;
  return groups.map(([name, own]) => {
    const trackEnds = [];
    let busy = 0, busyUntil = 0;
    for (const bar of own) {
      // Times are taken as results arrive, so neighbours in a track can seem to overlap a little.
      const slack = Math.min(0.02, (bar.end - bar.start) / 2);
      const free = trackEnds.findIndex(end => end <= bar.start + slack);
      bar.track = free < 0 ? trackEnds.length : free;
      trackEnds[bar.track] = bar.end;
      busy += Math.max(0, bar.end - Math.max(bar.start, busyUntil));
      busyUntil = Math.max(busyUntil, bar.end);
    }
    own.sort((a, b) => rank(b.status) - rank(a.status));
    const height = Math.min(Math.max(trackEnds.length * 9, 18), 72) + 6;
    top += height;
    return { name, bars: own, busy, busyUntil, top: top - height, height,
             trackPx: (height - 6) / trackEnds.length };
  });
}

function drawAxis(pen, width, height) {
  const rough = span / Math.max(2, width / 110), power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].find(factor => factor * power >= rough) * power;
  const style = getComputedStyle(document.body);
  pen.font = "11px system-ui, sans-serif";
  for (let time = 0; time < span; time += step) {
    const x = Math.round(time / span * width);
    pen.fillStyle = style.getPropertyValue("--line");
    pen.fillRect(x, 0, 1, height);
    pen.fillStyle = style.getPropertyValue("--faint");
    pen.fillText(time ? showTime(time) : "0", x + 4, 11);
  }
}

function drawTimeline() {
  if (!lanes.length) return;
  const canvas = byId("bars"), height = lanes.at(-1).top + lanes.at(-1).height;
  canvas.style.height = `${height}px`;
  // Browsers refuse a canvas much taller than this.
  const width = canvas.clientWidth, scale = Math.min(devicePixelRatio, 16000 / height);
  [canvas.width, canvas.height] = [width * scale, height * scale];
  const pen = canvas.getContext("2d"), tones = {};
  pen.scale(scale, scale);
  drawAxis(pen, width, height);
  for (const status of STATUSES) {
    canvas.className = status;
    tones[status] = getComputedStyle(canvas).getPropertyValue("--tone");
  }
  for (const lane of lanes) {
    for (const bar of lane.bars) {
      pen.fillStyle = tones[bar.status];
      pen.globalAlpha = !bar.result.matches ? 0.1 : isUrgent(bar.status) ? 1 : 0.6;
      pen.fillRect(bar.start / span * width, lane.top + 3 + bar.track * lane.trackPx,
                   Math.max((bar.end - bar.start) / span * width - 1, isUrgent(bar.status) ? 3 : 1),
                   Math.max(lane.trackPx - 1, 1));
    }
  }
}

function barAt({ offsetX, offsetY }) {
  const lane = lanes.find(({ top, height }) => offsetY >= top && offsetY < top + height);
  if (!lane) return undefined;
  const perPixel = span / byId("bars").clientWidth, time = offsetX * perPixel;
  const track = Math.floor((offsetY - lane.top - 3) / lane.trackPx);
  return lane.bars.findLast(bar => bar.track === track && bar.start <= time &&
                                   time <= Math.max(bar.end, bar.start + 3 * perPixel));
}

function setUpTimeline() {
  byId("timeline-section").hidden = !lanes.length;
  for (const lane of lanes) {
    const label = element("div", "", element("span", "", lane.name),
                          element("small", "", `${Math.round(100 * lane.busy / span)}% busy`));
    label.title = lane.name;
    label.style.height = `${lane.height}px`;
    byId("lanes").append(label);
  }
  byId("bars").onmousemove = event => {
    const bar = barAt(event);
    byId("pointed").textContent =
      bar ? `${bar.result.row}: ${bar.status}, ${showTime(bar.end - bar.start)}` : "";
  };
  byId("bars").onclick = event => barAt(event) && choose([barAt(event).result]);
}

// Failures --------------------------------------------------------------------------------------

function drawFailures(matching) {
  const failures = matching.filter(result => isUrgent(result.status));
  const alike = [...groupBy(failures, result => result.crash)]
    .filter(([crash, all]) => crash && all.length > 1).sort((a, b) => b[1].length - a[1].length);
  byId("failures-section").hidden = !failures.length;
  byId("failures").replaceChildren(...alike.slice(0, PAGE_SIZE).map(([crash, all]) =>
    element("div", "group", element("b", "", `${all.length} tests crashed alike: `),
            element("code", "", crash))));
  let shown = 0;
  // A few at first, so that the grid stays within reach.
  byId("more").onclick = () => {
    byId("failures").append(...failures.slice(shown, shown ? shown + PAGE_SIZE : FIRST_FAILURES)
      .map(result => resultCard(result, shown++ < 1)));
    byId("more").hidden = shown === failures.length;
    byId("more").textContent = `Show more (${failures.length - shown} left)`;
  };
  byId("more").onclick();
}

// The filter, and the start ---------------------------------------------------------------------

const wantedStatuses = new Set();

function applyFilter() {
  const words = byId("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
  for (const result of results)
    result.matches = (!wantedStatuses.size || wantedStatuses.has(result.status)) &&
                     words.every(word => result.words.includes(word));
  const matching = results.filter(result => result.matches);
  byId("matching").textContent =
    matching.length < results.length ? `${matching.length} of ${results.length} match` : "";
  drawGrid(matching);
  drawTimeline();
  drawFailures(matching);
}

function setUpHeader() {
  document.title = `${run.verdict}: ${run.title}`;
  byId("verdict").className = byId("verdict").textContent = run.verdict;
  byId("title").textContent = run.title;
  const hosts = new Set(results.map(result => result.host).filter(Boolean));
  byId("facts").textContent = `${plural(results.length, "result")} from ` +
    `${plural(hosts.size, "host")} in ${showTime(run.duration_s)}. ` +
    `Run ${run.id}${run.commit ? ` of ${run.commit}` : ""}, started ${run.started.replace("T", " ")} UTC.`;
  byId("notices").append(...run.notices.map(text => element("p", "", text)));
  for (const [status, all] of groupBy(results, result => result.status)) {
    const button = element("button", status, `${all.length} ${status}`);
    button.setAttribute("aria-pressed", false);
    button.onclick = () => {
      if (!wantedStatuses.delete(status)) wantedStatuses.add(status);
      button.setAttribute("aria-pressed", wantedStatuses.has(status));
      applyFilter();
    };
    byId("statuses").append(button);
  }
}

settlePlaces();
for (const result of results) {
  const vary = Object.entries(result.vary ?? {})
    .map(([name, value]) => value === null ? `${name} unset` : `${name}=${value}`);
  const named = words => joined(" ", result.test, words.length && `[${words.join(", ")}]`);
  // Drivers and images are columns, so that one row compares them.
  const isLayer = word => /^(driver|image)=/.test(word);
  result.row = named(vary);
  result.gridRow = named(vary.filter(word => !isLayer(word)));
  result.layers = vary.filter(isLayer).join(", ");
  result.words = joined(" ", result.row, result.status, result.place, kindOf(result),
                        result.cell, result.cause, result.crash, result.why, ...result.labels ?? [])
    .toLowerCase();
}
results.sort((a, b) => rank(a.status) - rank(b.status) || compareText(a.row, b.row));
const lanes = layOutLanes();
const span = lanes.reduce((most, lane) => Math.max(most, lane.busyUntil), 0.001);

setUpHeader();
setUpTimeline();
applyFilter();
byId("filter").oninput = applyFilter;
byId("grid").onscroll = drawRows;
onresize = () => {
  drawRows();
  drawTimeline();
};
