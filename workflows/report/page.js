// Fills each section of the page from the report's data.

const report = JSON.parse(byId("data").textContent);
const step = report.step_time_us;
const shareOf = (micros) => (report.node_time_us ? micros / report.node_time_us : 0);
const flopsPerSecond = (row) => (row.flops > 0 && row.time_us > 0 ? (row.flops / row.time_us) * 1e6 : null);

const COLORED_OPS = 6;
const mainOps = report.ops.slice(0, COLORED_OPS).filter((op) => op.time_us > 0);
const opColors = new Map(mainOps.map((op, i) => [op.name, `series-${i}`]));
const colorOf = (node) => opColors.get(node.op) ?? "other";

const timed = report.nodes.filter((node) => node.traced_us > 0).sort((a, b) => a.start_us - b.start_us);
const traceEnd = Math.max(largest(timed, endOf), 0);

// The other nodes that it computes, without the scopes that they share with it.
function fusedNames({ label, fused }) {
  const scopes = label.split("/");
  const relative = (name) => {
    const parts = name.split("/");
    return parts.slice(parts.findIndex((part, i) => part !== scopes[i] || i === parts.length - 1)).join("/");
  };
  return fused.map(relative).join(", ");
}

function describeNode(node) {
  const facts = [`${formatTime(node.time_us)} (${formatShare(shareOf(node.time_us))})`];
  if (node.runs > 1) facts.push(plural(node.runs, "run"));
  if (flopsPerSecond(node)) facts.push(formatRate(flopsPerSecond(node)));
  if (!report.simulated && node.predicted_us) facts.push(`predicted ${formatTime(node.predicted_us)}`);
  const fused = node.fused.length ? `\nwith ${fusedNames(node)}` : "";
  return `${shortName(node.label, 200)}\n${node.op} ${node.shape}\n${facts.join(", ")}${fused}`;
}

function legend(entries = [...opColors, ["other ops", "other"]]) {
  const entry = ([name, color]) =>
    element("span", null, element("i", { style: { background: `var(--${color})` } }), shortName(name, 40));
  return element("div.legend", null, ...entries.map(entry));
}

const timeColumn = (title, value) => ({ title, value, text: formatTime, unit: "us", kind: "number" });
const bytesColumn = (title, value) => ({ title, value, text: formatBytes, unit: "bytes", kind: "number" });
const numberColumn = (title, value, text) => ({ title, value, text, kind: "number" });
const nameColumn = (title, value) => ({ title, value, kind: "name", draw: (row) => shortName(value(row), 44) });
const NAME_COLUMN = nameColumn("name", (row) => row.label ?? row.name);
const COST_COLUMNS = [
  timeColumn("time", (row) => row.time_us),
  numberColumn("share", (row) => shareOf(row.time_us), formatShare),
  numberColumn("flops", (row) => row.flops || null, formatCount),
];
const GROUP_COLUMNS = [NAME_COLUMN, numberColumn("nodes", (row) => row.nodes, formatWhole), ...COST_COLUMNS];

const timeRow = (row, more) =>
  shareRow({ label: row.name, amount: formatTime(row.time_us), share: shareOf(row.time_us), ...more });

function warnOfGuesses() {
  const MOST_SHOWN = 6;
  const guessed = report.inputs.filter((input) => input.guessed);
  if (!guessed.length) return;
  const shapes = guessed.slice(0, MOST_SHOWN).map(({ name, shape }) => `${shortName(name, 60)} [${shape.join(", ")}]`);
  if (guessed.length > MOST_SHOWN) shapes.push(`and ${guessed.length - MOST_SHOWN} more`);
  const consequence = "Every figure depends on them: give real ones with --shape, --batch or --input.";
  byId("guesses").append(element("strong", null, "Guessed shapes: "), `${shapes.join(", ")}. ${consequence}`);
  byId("guesses").hidden = false;
}

function fillHeader() {
  document.title = `${report.model}: grapnel report`;
  byId("subject").append(report.model);
  const verb = report.simulated ? "is predicted to take" : "takes";
  const whose = element("small", null, `in ${report.kernels}`);
  byId("headline").append(`A step ${verb} `, element("strong", null, formatTime(step.median)), " ", whose);
  warnOfGuesses();
  const evidence = report.simulated ? "likely" : `median of ${plural(report.steps, "step")}, 95% interval`;
  const settings = report.runtime_settings ?? (report.threads && plural(report.threads, "thread"));
  const conditions = [
    report.device + (settings ? `, ${settings}` : ""),
    `passes: ${report.pass_settings}`,
    `${evidence} ${formatRange(formatTime, step)}`,
  ];
  byId("conditions").append(conditions.join(" · "));

  const figure = (term, ...lines) =>
    byId("figures").append(
      element("div", null, element("dt", null, term), ...lines.map((line) => element("dd", null, line))),
    );
  figure("Steps a second", formatCount(step.median ? 1e6 / step.median : 0), plural(report.nodes.length, "node"));
  const tensors = Math.max(largest(timed, (node) => node.live_bytes), 0);
  figure("Peak memory", formatBytes(report.peak_memory_bytes), `${formatBytes(tensors)} of it intermediate`);
  const flops = sum(report.nodes, (node) => node.flops);
  if (flops > 0) figure("Arithmetic", formatRate((flops / step.median) * 1e6), `${formatCount(flops)} flops a step`);
  if (report.speedup) {
    const isUnclear = report.verdict === "no_difference";
    const range = formatRange(formatRatio, report.speedup) + (isUnclear ? ": no difference" : "");
    const agreed = report.outputs_match ? range : `${range}; outputs not compared`;
    const verdict = report.outputs_match === false ? element("span.bad", null, "but the outputs differ") : agreed;
    const term = `${report.simulated ? "Predicted gain" : "The passes' gain"} in ${report.kernels}`;
    figure(term, formatRatio(report.speedup.estimate), verdict);
  }
  const { speedup, frozen, no_promise: reason } = report.tensorflow;
  const range = speedup && formatRange(formatRatio, speedup) + (frozen ? ", frozen" : "");
  figure("The written model in TensorFlow", speedup ? formatRatio(speedup.estimate) : "–", range ?? reason);
}

const nodeRow = (node, label, longest) =>
  timeRow(node, {
    label,
    title: describeNode(node),
    length: node.time_us / longest,
    color: `var(--${colorOf(node)})`,
    onclick: () => findNodes(node.label),
  });

function whereItGoes() {
  const rest = report.ops.slice(mainOps.length).filter((op) => op.time_us > 0);
  const restTime = sum(rest, (op) => op.time_us);
  const longest = Math.max(mainOps[0]?.time_us ?? 0, restTime);
  const row = (cost, label, color, onclick) =>
    timeRow(cost, { label, title: cost.name, length: cost.time_us / longest, color: `var(--${color})`, onclick });
  const ops = mainOps.map((op) =>
    row(op, `${op.name} ×${formatWhole(op.nodes)}`, opColors.get(op.name), () => findNodes(op.name)),
  );
  const restName = plural(rest.length, "other op type");
  if (rest.length) ops.push(row({ name: restName, time_us: restTime }, restName, "other"));
  const nodes = report.nodes
    .slice(0, 5)
    .filter((node) => node.time_us > 0)
    .map((node) => nodeRow(node, shortName(node.label, 38), longest));
  if (!nodes.length) return [note("No node takes any time: the step only hands over its inputs or constants.")];
  return [element("h3", null, "By op type"), ...ops, element("h3", null, "The costliest nodes"), ...nodes];
}

function whatToDo() {
  const item = ({ title, detail, command }) => {
    const code = command && element("code", null, command);
    return element("li", null, element("strong", null, title), element("p", null, detail), code);
  };
  return [report.advice.length ? element("ol", null, ...report.advice.map(item)) : note("Nothing stands out.")];
}

function inTensorFlow() {
  const { setting, obstacle } = report.tensorflow;
  const models = report.written_models;
  if (!models.length) return [note(`No gain is promised for TensorFlow. ${obstacle ?? ""}`)];
  const command = (model) => element("code", null, model.command);
  const verdict = (model) => {
    if (model.failure) return "failed";
    if (model.outputs_match === false) return "the results differ";
    return model.verdict.replace("_", " ") + (model.outputs_match ? "" : ", results not compared");
  };
  const columns = [
    { title: "variables", value: (model) => (model.frozen ? "frozen" : "as they are") },
    timeColumn("original", (model) => model.original_us),
    timeColumn("written", (model) => model.written_us),
    numberColumn("speed-up", (model) => model.speedup?.estimate, formatRatio),
    numberColumn("low", (model) => model.speedup?.low, formatRatio),
    numberColumn("high", (model) => model.speedup?.high, formatRatio),
    { title: "verdict", value: verdict },
    { title: "command", value: (model) => model.command, kind: "command", draw: command },
  ];
  const beside = report.runtime === "grapnel" ? ` Grapnel's own runtime takes ${formatTime(step.median)}.` : "";
  return [
    note(`The files that each command writes, against the original, in ${setting}.${beside}`),
    new Table("written_models", columns, models).element,
    ...models.filter((model) => model.failure).map((model) => element("p.bad", null, model.failure)),
  ];
}

function underLoad() {
  const FEWEST_FOR_P99 = 100;
  const COLORS = { p50: "series-0", p99: "series-1" };
  const rows = report.load;
  if (!rows.length) return null;
  const rate = (row) => row.requests_per_second;
  const describe = (row) =>
    `${formatCount(rate(row))} requests a second with ${plural(row.clients, "client")}, at a p99 of ` +
    formatTime(row.latency_us.p99);
  const series = Object.entries(COLORS).map(([key, color]) => ({
    color,
    points: rows.map((row) => ({
      x: rate(row),
      y: row.latency_us[key],
      label: key === "p99" && plural(row.clients, "client"),
      tooltip: `${describe(row)} and a p50 of ${formatTime(row.latency_us.p50)}`,
    })),
  }));
  const peak = largest(rows, rate);
  const x = { ...linearAxis(0, peak * 1.08, formatCount), title: "requests a second" };
  const times = series.flatMap(({ points }) => points.map((point) => point.y));
  const y = logAxis(Math.min(...times), Math.max(...times) * 1.3, formatTime, "latency");
  const columns = [
    numberColumn("clients", (row) => row.clients, formatWhole),
    numberColumn("requests a second", rate, formatCount),
    ...["p50", "p90", "p99"].map((key) => timeColumn(key, (row) => row.latency_us[key])),
    numberColumn("requests", (row) => row.requests, formatWhole),
    numberColumn("errors", (row) => row.errors, formatWhole),
  ];
  const knee = rows.find((row) => rate(row) >= 0.9 * peak);
  const isShort = rows.some((row) => row.requests < FEWEST_FOR_P99);
  return [
    element("p", null, `Throughput comes within a tenth of its peak at ${describe(knee)}.`),
    new Curves("Latency against throughput", x, y, series).element,
    legend(Object.entries(COLORS)),
    new Table("load", columns, rows).element,
    note(
      `Short runs in ${report.kernels}, in which each client waits for its answer; grapnel load makes longer ones.` +
        (isShort ? ` With under ${FEWEST_FOR_P99} requests, a p99 is only the slowest of them.` : ""),
    ),
  ];
}

const search = element("input", { type: "search", placeholder: "Filter by name or op type", ariaLabel: "Filter" });

function findNodes(text) {
  search.value = text;
  search.oninput();
  search.focus({ preventScroll: true });
  byId("nodes").scrollIntoView();
}

function nodeTable() {
  const hasFused = report.nodes.some((node) => node.fused.length);
  const columns = [
    NAME_COLUMN,
    { title: "op", value: (node) => node.op, kind: "short" },
    ...(hasFused ? [{ title: "fused with", value: fusedNames, kind: "short" }] : []),
    ...COST_COLUMNS,
    numberColumn("FLOP/s", flopsPerSecond, formatCount),
    ...(report.simulated || !report.predicted_us ? [] : [timeColumn("predicted", (node) => node.predicted_us)]),
    ...(report.nodes.some((node) => node.runs > 1) ? [numberColumn("runs", (node) => node.runs, formatWhole)] : []),
    bytesColumn("output", (node) => node.output_bytes),
    { title: "shape", value: (node) => node.shape, kind: "short" },
  ];
  const table = new Table("nodes", columns, report.nodes);
  const critical = element("input", { type: "checkbox" });
  const total = element("span.note");
  search.oninput = critical.onchange = () => {
    const words = search.value.toLowerCase().split(" ");
    table.filter((node) => {
      const text = `${node.label} ${node.op} ${node.fused.join(" ")}`.toLowerCase();
      return (node.critical || !critical.checked) && words.every((word) => text.includes(word));
    });
    const micros = sum(table.kept, (node) => node.time_us);
    total.textContent = `${plural(table.kept.length, "node")}: ${formatTime(micros)}, ${formatShare(shareOf(micros))}`;
  };
  search.oninput();
  return [
    note(
      `What runs in ${report.kernels}. A kernel that computes several nodes has the name of the main one. ` +
        (report.simulated ? "" : "Tracing makes these times a little long."),
    ),
    element("div.tools", null, search, element("label", null, critical, " on the critical path"), total),
    table.element,
  ];
}

// The costliest op types and nodes of a part of the graph.
function summarizeScope({ nodes, micros, depth }) {
  const MOST_SHOWN = 5;
  const ops = new Map();
  for (const node of nodes) {
    if (!ops.has(node.op)) ops.set(node.op, { name: node.op, op: node.op, nodes: 0, time_us: 0 });
    ops.get(node.op).nodes += 1;
    ops.get(node.op).time_us += node.time_us;
  }
  const costliest = (rows) => [...rows].sort((a, b) => b.time_us - a.time_us).slice(0, MOST_SHOWN);
  const opRow = (op) => {
    const label = `${op.name} ×${formatWhole(op.nodes)}`;
    return timeRow(op, { label, length: op.time_us / micros, color: `var(--${colorOf(op)})` });
  };
  const cost = `${formatTime(micros)}, ${formatShare(shareOf(micros))} of the time`;
  return [
    element("p", null, `${plural(nodes.length, "node")}: ${cost}.`),
    element("h3", null, "By op type"),
    ...costliest(ops.values()).map(opRow),
    element("h3", null, "The costliest nodes"),
    ...costliest(nodes).map((node) => nodeRow(node, node.label.slice(depth, depth + 100), micros)),
  ];
}

function scopes() {
  if (!report.nodes.some((node) => node.time_us > 0)) return null;
  const choose = (node) => findNodes(node.label);
  const graph = new ScopeGraph(report.nodes, { describeNode, shareOf, summarize: summarizeScope, choose });
  const hint = "Data flows down, and colour is time. A click or Enter opens a box, arrows move, Escape goes up.";
  const buttons = saveButtons("scopes", GROUP_COLUMNS, () => report.scopes);
  return [graph.element, element("div.tools", null, element("span.note", null, hint), ...buttons)];
}

function timeline() {
  const MOST_LANES = 64;
  if (!timed.length) return null;
  const hasOneDevice = timed.every((node) => node.device === timed[0].device);
  const lanes = new Map();
  for (const node of timed) {
    const device = node.device.replace(/\/(job|replica|task):\w+|\/device:/g, "");
    const label = hasOneDevice ? `thread ${node.thread}` : device + (node.thread ? ` #${node.thread}` : "");
    const key = `${node.device} ${node.thread}`;
    if (!lanes.has(key)) lanes.set(key, { label, nodes: [] });
    lanes.get(key).nodes.push(node);
  }
  const path = { label: "critical path", nodes: timed.filter((node) => node.critical) };
  const chart = new Timeline([...[...lanes.values()].slice(0, MOST_LANES), path], traceEnd, colorOf, describeNode);
  const share = shareOf(report.critical_path_us);
  const finding =
    `The critical path, the costliest chain of nodes that wait for each other, takes ` +
    `${formatTime(report.critical_path_us)}: ${formatShare(share)} of the nodes' time. ` +
    (share > 0.9 ? "Running nodes side by side cannot help much." : "The rest could run beside it.");
  const hasLoop = timed.some((node) => node.runs > 1);
  const hint = "Drag to zoom in." + (hasLoop ? " A node in a loop has one bar for all its runs." : "");
  const tools = element("div.tools", null, element("span.note", null, hint), button("Zoom out", () => chart.zoomOut()));
  return [element("p", null, finding), chart.element, legend(), tools];
}

function memory() {
  const peak = timed.reduce((most, node) => (node.live_bytes > most.live_bytes ? node : most), timed[0]);
  if (!peak?.live_bytes) return null;
  const finding =
    `Intermediate tensors peak at ${formatBytes(peak.live_bytes)}, during ${shortName(peak.label, 80)}. ` +
    `With weights, state and kernels' workspace, the step takes ${formatBytes(report.peak_memory_bytes)}.`;
  const row = ({ name, bytes }) =>
    shareRow({ label: shortName(name, 64), title: name, amount: formatBytes(bytes), share: bytes / peak.live_bytes });
  return [
    element("p", null, finding),
    new MemoryChart(timed, traceEnd, describeNode).element,
    element("h3", null, "The largest that are live at the peak"),
    ...report.live_at_peak.slice(0, 5).map(row),
  ];
}

function dots(nodes, x, y) {
  const size = (node) => 2.5 + 10 * Math.sqrt(shareOf(node.time_us));
  return nodes.map((node) => ({ x: x(node), y: y(node), size: size(node), color: colorOf(node), node }));
}

function roofline() {
  const nodes = report.nodes.filter((node) => flopsPerSecond(node) && node.moved_bytes > 0);
  if (!nodes.length || !report.peak_gflops) return null;
  const points = dots(nodes, (node) => node.flops / node.moved_bytes, flopsPerSecond);
  const peak = report.peak_gflops * 1e9;
  const rates = report.bandwidths.map((level) => level.gigabytes_per_second * 1e9);
  const ridge = peak / rates[0];
  const x = logAxis(
    Math.min(smallest(points, (point) => point.x), ridge / 4),
    Math.max(largest(points, (point) => point.x), ridge * 2),
    formatCount,
    "flops for each byte moved",
  );
  const fastest = Math.max(largest(points, (point) => point.y), peak);
  const y = logAxis(Math.min(smallest(points, (point) => point.y), peak / 10), fastest * 1.1, formatCount, "FLOP/s");
  const guides = rates.map((rate, level) => ({
    points: [[x.least, x.least * rate], [peak / rate, peak], [Math.max(x.most, peak / rate), peak]],
    dashed: level > 0,
  }));
  const shareOn = (side) => formatShare(shareOf(sum(nodes, (node) => (node.bound === side ? node.time_us : 0))));
  const finding =
    `${shareOn("arithmetic")} of the time is right of the ridge, under the arithmetic roof, and ` +
    `${shareOn("memory")} is left of it, under the memory roof.`;
  const levels = report.bandwidths.map(
    (level, i) => `${level.name} at ${formatCount(rates[i])}B/s${i ? " (dashed)" : ""}`,
  );
  return [
    element("p", null, finding),
    new Scatter("Roofline", x, y, points, guides, describeNode).element,
    note(
      `Roofs, from ${report.predicted_from}: ${formatRate(peak)}, ${levels.join(", ")}. A dot's size is its time. ` +
        "Kernels that skip counted flops, as Winograd convolutions do, can pass the roof.",
    ),
    legend(),
  ];
}

function prediction() {
  const nodes = report.nodes.filter((node) => node.predicted_us > 0 && node.time_us > 0);
  if (report.simulated || !report.predicted_us || !nodes.length) return null;
  const points = dots(nodes, (node) => node.time_us, (node) => node.predicted_us);
  const least = smallest(points, ({ x, y }) => Math.min(x, y));
  const most = largest(points, ({ x, y }) => Math.max(x, y));
  const [x, y] = ["measured", "predicted"].map((title) => logAxis(least, most, formatTime, title));
  const guides = [1, 2, 0.5].map((factor) => ({
    points: [x.least, x.most].map((time) => [time, time * factor]),
    dashed: factor !== 1,
  }));
  const error = report.predicted_us.median / step.median - 1;
  const finding =
    `The simulator predicts ${formatTime(report.predicted_us.median)}, ` +
    `${formatShare(Math.abs(error))} ${error < 0 ? "under" : "over"} the measured step.`;
  return [
    element("p", null, finding),
    new Scatter("Predicted against measured time", x, y, points, guides, describeNode).element,
    note(`Dashed lines are a factor of two off. Predicted from ${report.predicted_from}.`),
    legend(),
  ];
}

function rewrites() {
  if (!report.rewrites.length) return null;
  const saved = (row) => row.before_us - row.after_us;
  const columns = [
    { title: "ops", value: (row) => row.ops },
    { title: "change", value: (row) => row.change },
    numberColumn("nodes", (row) => row.nodes, formatWhole),
    timeColumn("before", (row) => row.before_us),
    timeColumn("after", (row) => row.after_us),
    { ...timeColumn("saved", saved), text: (micros) => (micros < 0 ? "−" : "") + formatTime(Math.abs(micros)) },
    nameColumn("for example", (row) => row.example),
  ];
  return [
    note(`The same nodes without and with the passes, in ${report.kernels}.`),
    new Table("rewrites", columns, report.rewrites).element,
  ];
}

function passes() {
  const VERDICT_COLORS = { faster: "good", slower: "bad" };
  if (!report.speedup) return null;
  const gain = (pass) => pass.speedup?.estimate ?? 0;
  const active = report.passes.filter((pass) => pass.rewrites > 0).sort((a, b) => gain(b) - gain(a));
  const all = { ...report, name: "all together", rewrites: sum(active, (pass) => pass.rewrites) };
  const priced = [all, ...active].filter((pass) => pass.speedup);
  const least = Math.min(smallest(priced, (pass) => pass.speedup.low), 0.95);
  const scale = { least, most: Math.max(largest(priced, (pass) => pass.speedup.high), 1.05), mark: 1 };
  const color = (pass) => `var(--${VERDICT_COLORS[pass.verdict] ?? "other"})`;
  const columns = [
    { title: "pass", value: (pass) => pass.name },
    numberColumn("rewrites", (pass) => pass.rewrites, formatWhole),
    numberColumn("speed-up", (pass) => pass.speedup?.estimate, formatRatio),
    numberColumn("low", (pass) => pass.speedup?.low, formatRatio),
    numberColumn("high", (pass) => pass.speedup?.high, formatRatio),
    { kind: "plot", draw: (pass) => pass.speedup && intervalPlot(pass.speedup, scale, color(pass)) },
    {
      title: "verdict",
      value: (pass) => pass.verdict.replace("_", " ") + (pass.outputs_match === false ? ", outputs differ" : ""),
    },
  ];
  const idle = report.passes.filter((pass) => pass.rewrites === 0).map((pass) => pass.name);
  return [
    note(
      `What each pass adds to the others in ${report.kernels}, found by leaving it out, with a 95% interval; ` +
        "the line is at 1×. " +
        "Passes can stand in for each other, so their gains need not multiply to the whole." +
        (idle.length ? ` These change nothing here: ${idle.join(", ")}.` : ""),
    ),
    new Table("passes", columns, [all, ...active]).element,
  ];
}

function devices() {
  const time = (device) => device.step_time_us;
  const rows = [...report.other_devices].sort((a, b) => time(a).median - time(b).median);
  if (!rows.length) return null;
  const scale = {
    least: Math.min(smallest(rows, (device) => time(device).low), step.median),
    most: Math.max(largest(rows, (device) => time(device).high), step.median),
    mark: step.median,
  };
  const plot = (device) => intervalPlot({ ...time(device), estimate: time(device).median }, scale);
  const basis = (device) =>
    (device.fitted ? "measured kernels" : "data sheet") +
    (device.guessed_share > 0.005 ? `, ${formatShare(device.guessed_share)} guessed` : "");
  const columns = [
    { title: "device", value: (device) => device.device },
    timeColumn("step", (device) => time(device).median),
    timeColumn("low", (device) => time(device).low),
    timeColumn("high", (device) => time(device).high),
    { kind: "plot", draw: plot },
    numberColumn("speed-up", (device) => (time(device).median ? step.median / time(device).median : null), formatRatio),
    bytesColumn("memory", (device) => device.peak_memory_bytes),
    { title: "bound by", value: (device) => (device.fits ? device.bound : "does not fit") },
    { title: "model from", value: basis },
  ];
  return [
    note(
      "Predicted, not measured, from inputs in host memory to outputs there, and not for TensorFlow's kernels. " +
        "The line is this report's step.",
    ),
    new Table("devices", columns, rows).element,
  ];
}

function assumptions() {
  const MOST_SHOWN = 30;
  const lines = [...report.omissions, ...report.assumptions];
  const leftOut = lines.splice(MOST_SHOWN).length;
  if (leftOut) lines.push(`And ${leftOut} more, in this file's data.`);
  return lines.length ? [element("ul", null, ...lines.map((line) => element("li", null, line)))] : null;
}

// A section with nothing to show is left out.
function fillSections(sections, isListed) {
  for (const [id, make] of Object.entries(sections)) {
    const section = byId(id);
    const parts = make();
    section.hidden = !parts;
    if (!parts) continue;
    section.append(...parts);
    // Scrolled by hand, since in a notebook's frame a link to "#id" would load the notebook.
    const onclick = (event) => (event.preventDefault(), section.scrollIntoView());
    const link = element("a", { href: `#${id}`, onclick }, section.firstChild.textContent);
    if (isListed) document.querySelector("nav").append(link);
  }
}

fillHeader();
fillSections({ where: whereItGoes, advice: whatToDo }, false);
fillSections({ tensorflow: inTensorFlow, load: underLoad, scopes, nodes: nodeTable, timeline, memory }, true);
fillSections({ roofline, prediction, rewrites, passes, devices, notes: assumptions }, true);
