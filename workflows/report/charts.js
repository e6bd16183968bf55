// Charts on canvases, which stay quick with any number of nodes.

const MARGIN = { left: 76, right: 24, top: 10, bottom: 38 };

// A CSS variable's value, which a canvas cannot look up for itself.
function palette() {
  const style = getComputedStyle(document.documentElement);
  const known = new Map();
  return (name) => known.get(name) ?? known.set(name, style.getPropertyValue(`--${name}`)).get(name);
}

// `round` gives the distance between ticks, from the least that would do.
function linearAxis(least, most, format, round = roundToDecimal) {
  const span = most - least || 1;
  const ticks = (count) => {
    const step = round(span / count);
    const first = Math.ceil(least / step);
    return Array.from({ length: Math.floor((least + span) / step) - first + 1 }, (_, i) => (first + i) * step);
  };
  return { format, ticks, place: (value) => (value - least) / span };
}

function roundToDecimal(step) {
  const power = 10 ** Math.floor(Math.log10(step));
  return power * [1, 2, 5, 10].find((factor) => power * factor >= step);
}

const roundToBinary = (step) => 2 ** Math.max(Math.ceil(Math.log2(step)), 0);

// Widened to whole powers of ten.
function logAxis(least, most, format, title) {
  const first = Math.floor(Math.log10(least));
  const span = Math.max(Math.ceil(Math.log10(most)) - first, 1);
  const ticks = (count) => {
    const step = Math.ceil(span / count);
    return Array.from({ length: Math.floor(span / step) + 1 }, (_, i) => 10 ** (first + i * step));
  };
  const place = (value) => (Math.log10(value) - first) / span;
  return { format, title, ticks, place, least: 10 ** first, most: 10 ** (first + span) };
}

function showTooltip(event, text) {
  const tooltip = byId("tooltip");
  tooltip.hidden = !text;
  if (!text) return;
  tooltip.textContent = text;
  tooltip.style.left = "0";
  tooltip.style.left = `${Math.max(Math.min(event.clientX + 14, innerWidth - tooltip.offsetWidth - 20), 0)}px`;
  tooltip.style.top = `${Math.min(event.clientY + 14, innerHeight - tooltip.offsetHeight - 4)}px`;
}

// A frame with axes `x` and `y`. A subclass has `paint(context)`, which draws inside the frame, and
// `describe(x, y)`, which gives the tooltip for a point of the canvas.
class Chart {
  constructor(label, height, x, y) {
    Object.assign(this, { height, xAxis: x, yAxis: y });
    this.element = element("canvas", { role: "img", ariaLabel: label, style: { height: `${height}px` } });
    this.element.onpointermove = (event) => showTooltip(event, this.describe(event.offsetX, event.offsetY));
    this.element.onpointerleave = (event) => showTooltip(event, "");
    new ResizeObserver(() => this.draw()).observe(this.element);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
  }

  x(value) {
    return MARGIN.left + this.xAxis.place(value) * this.innerWidth;
  }

  y(value) {
    return MARGIN.top + (1 - this.yAxis.place(value)) * this.innerHeight;
  }

  draw() {
    const width = this.element.clientWidth;
    this.innerWidth = Math.max(width - MARGIN.left - MARGIN.right, 1);
    this.innerHeight = this.height - MARGIN.top - MARGIN.bottom;
    this.color = palette();
    this.element.width = width * devicePixelRatio;
    this.element.height = this.height * devicePixelRatio;
    const context = this.element.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = `11px ${getComputedStyle(document.body).fontFamily}`;
    context.textBaseline = "middle";
    this.drawAxes(context);
    context.beginPath();
    context.rect(MARGIN.left, 0, this.innerWidth, MARGIN.top + this.innerHeight);
    context.clip();
    this.paint(context);
  }

  drawAxes(context) {
    const bottom = MARGIN.top + this.innerHeight;
    const line = (...rectangle) => {
      context.fillStyle = this.color("line");
      context.fillRect(...rectangle);
      context.fillStyle = this.color("faint");
    };
    context.textAlign = "center";
    for (const tick of this.xAxis.ticks(Math.max(this.innerWidth / 70, 1))) {
      line(Math.round(this.x(tick)), MARGIN.top, 1, this.innerHeight);
      context.fillText(this.xAxis.format(tick), this.x(tick), bottom + 12);
    }
    context.fillText(this.xAxis.title ?? "", MARGIN.left + this.innerWidth / 2, bottom + 30);
    context.textAlign = "right";
    for (const tick of this.yAxis.ticks(this.innerHeight / 36)) {
      if (!this.yAxis.isNominal) line(MARGIN.left, Math.round(this.y(tick)), this.innerWidth, 1);
      context.fillText(this.yAxis.format(tick), MARGIN.left - 8, this.y(tick), MARGIN.left - 8);
    }
    context.save();
    context.rotate(-Math.PI / 2);
    context.textAlign = "center";
    context.fillText(this.yAxis.title ?? "", -MARGIN.top - this.innerHeight / 2, 8);
    context.restore();
  }
}

// `points` have x, y, size, color and node, and the first are drawn on top. `guides` are lines
// through `points: [[x, y], ...]`, and may be `dashed`.
class Scatter extends Chart {
  constructor(label, x, y, points, guides, describeNode) {
    super(label, 320, x, y);
    Object.assign(this, { points, guides, describeNode });
  }

  paint(context) {
    context.strokeStyle = this.color("faint");
    for (const { points, dashed } of this.guides) {
      context.setLineDash(dashed ? [4, 4] : []);
      context.beginPath();
      for (const [x, y] of points) context.lineTo(this.x(x), this.y(y));
      context.stroke();
    }
    // One dot for each small patch of the canvas: more would not be seen.
    const patches = new Map();
    for (const point of this.points) {
      const [x, y] = [this.x(point.x), this.y(point.y)];
      const patch = (x >> 1) * 4096 + (y >> 1);
      if (!patches.has(patch)) patches.set(patch, { ...point, x, y });
    }
    this.dots = [...patches.values()];
    context.globalAlpha = 0.75;
    for (const dot of [...this.dots].reverse()) {
      context.fillStyle = this.color(dot.color);
      context.beginPath();
      context.arc(dot.x, dot.y, dot.size, 0, 2 * Math.PI);
      context.fill();
    }
  }

  describe(x, y) {
    const dot = this.dots?.find((dot) => Math.hypot(dot.x - x, dot.y - y) < dot.size + 2);
    return dot && this.describeNode(dot.node);
  }
}

// `series` have a `color` and `points`, which have x, y, a `tooltip` and perhaps a `label`.
class Curves extends Chart {
  constructor(label, x, y, series) {
    super(label, 280, x, y);
    this.series = series;
  }

  paint(context) {
    const LABEL_HEIGHT = 12;
    context.lineWidth = 2;
    context.textAlign = "right";
    for (const { color, points } of this.series) {
      context.strokeStyle = context.fillStyle = this.color(color);
      context.beginPath();
      for (const { x, y } of points) context.lineTo(this.x(x), this.y(y));
      context.stroke();
      for (const { x, y } of points) {
        context.beginPath();
        context.arc(this.x(x), this.y(y), 4, 0, 2 * Math.PI);
        context.fill();
      }
    }
    context.fillStyle = this.color("ink");
    let last = [-Infinity, -Infinity];
    for (const { x, y, label } of this.series.flatMap(({ points }) => points)) {
      const at = [this.x(x) - 9, this.y(y) - 5];
      const overlaps = Math.abs(at[0] - last[0]) < 60 && Math.abs(at[1] - last[1]) < LABEL_HEIGHT;
      if (label && !overlaps) context.fillText(label, ...(last = at));
    }
  }

  describe(x, y) {
    const isNear = (point) => Math.hypot(this.x(point.x) - x, this.y(point.y) - y) < 8;
    return this.series.flatMap(({ points }) => points).find(isNear)?.tooltip;
  }
}

const endOf = (node) => node.start_us + node.traced_us;

// `lanes` have a `label` and `nodes`, which are in order and do not overlap. Dragging zooms in.
class Timeline extends Chart {
  static LANE_HEIGHT = 30;

  constructor(lanes, end, colorOf, describeNode) {
    const rows = {
      isNominal: true,
      ticks: () => lanes.keys(),
      format: (lane) => lanes[lane].label,
      place: (lane) => 1 - (lane + 0.5) / lanes.length,
    };
    super("Timeline of the step", MARGIN.top + MARGIN.bottom + lanes.length * Timeline.LANE_HEIGHT, null, rows);
    Object.assign(this, { lanes, end, colorOf, describeNode });
    this.setRange(0, end);
    this.element.onpointerdown = (event) => {
      this.element.setPointerCapture(event.pointerId);
      this.drag = [event.offsetX, event.offsetX];
    };
    this.element.addEventListener("pointermove", (event) => {
      if (!this.drag) return;
      this.drag[1] = event.offsetX;
      this.draw();
    });
    this.element.onlostpointercapture = () => {
      const [left, right] = this.drag.sort((a, b) => a - b);
      this.drag = null;
      if (right - left > 4) this.setRange(this.timeAt(left), this.timeAt(right));
      this.draw();
    };
  }

  timeAt(x) {
    return this.from + ((x - MARGIN.left) / this.innerWidth) * (this.to - this.from);
  }

  setRange(from, to) {
    const NARROWEST = 0.01;
    this.from = Math.max(from, 0);
    this.to = Math.max(Math.min(to, this.end), this.from + NARROWEST);
    // Counted from the left edge, so that ticks differ within three digits at any zoom.
    const axis = linearAxis(0, this.to - this.from, (time) => (this.from ? "+" : "") + formatTime(time));
    this.xAxis = { ...axis, title: this.from ? `from ${formatTime(this.from)}` : "" };
  }

  zoomOut() {
    this.setRange(0, this.end);
    this.draw();
  }

  paint(context) {
    const half = Timeline.LANE_HEIGHT / 2 - 3;
    context.textAlign = "left";
    this.lanes.forEach(({ nodes }, lane) => {
      let paintedTo = -Infinity;
      for (const node of nodes) {
        const left = Math.max(Math.round(this.x(node.start_us - this.from)), MARGIN.left);
        const right = Math.min(Math.round(this.x(endOf(node) - this.from)), MARGIN.left + this.innerWidth);
        if (right < left || right <= paintedTo) continue;
        const width = Math.max(right - left - (right - left > 4 ? 1 : 0), 1);
        paintedTo = left + width;
        context.fillStyle = this.color(this.colorOf(node));
        context.fillRect(left, this.y(lane) - half, width, 2 * half);
        if (width < 40) continue;
        context.fillStyle = "#fff";
        context.fillText(shortName(node.label, Math.floor(width / 7)), left + 4, this.y(lane), width - 8);
      }
    });
    if (!this.drag) return;
    context.globalAlpha = 0.25;
    context.fillStyle = this.color("ink");
    context.fillRect(this.drag[0], MARGIN.top, this.drag[1] - this.drag[0], this.innerHeight);
  }

  describe(x, y) {
    const lane = this.lanes[Math.floor((y - MARGIN.top) / Timeline.LANE_HEIGHT)];
    const node = lane?.nodes.find((node) => endOf(node) >= this.timeAt(x));
    return node && node.start_us <= this.timeAt(x + 1) && this.describeNode(node);
  }
}

// `nodes` are in the order of their starts.
class MemoryChart extends Chart {
  constructor(nodes, end, describeNode) {
    const peak = largest(nodes, (node) => node.live_bytes);
    const [x, y] = [linearAxis(0, end, formatTime), linearAxis(0, peak * 1.08, formatBytes, roundToBinary)];
    super("Live tensors over the step", 220, x, y);
    Object.assign(this, { nodes, end, describeNode });
  }

  // Each column of pixels shows the most that is live during it, so that no peak is lost.
  paint(context) {
    this.columns = [];
    this.nodes.forEach((node, i) => {
      const until = this.x(this.nodes[i + 1]?.start_us ?? this.end);
      for (let x = Math.floor(this.x(node.start_us)); x <= until; ++x) {
        if (node.live_bytes > (this.columns[x]?.live_bytes ?? -1)) this.columns[x] = node;
      }
    });
    context.beginPath();
    context.moveTo(MARGIN.left, this.y(0));
    this.columns.forEach((node, x) => {
      context.lineTo(x, this.y(node.live_bytes));
      context.lineTo(x + 1, this.y(node.live_bytes));
    });
    context.lineTo(this.columns.length, this.y(0));
    context.fillStyle = context.strokeStyle = this.color("series-0");
    context.stroke();
    context.globalAlpha = 0.2;
    context.fill();
  }

  describe(x) {
    const node = this.columns?.[Math.floor(x)];
    return node && `${formatBytes(node.live_bytes)} live during\n${this.describeNode(node)}`;
  }
}
