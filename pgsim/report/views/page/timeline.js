const MARK_SHAPES = {
  fault: [[0, -1], [1, 0], [0, 1], [-1, 0]],
  timeout: [[-1, -0.8], [1, -0.8], [0, 1]],
  signal: [[-0.7, 0.6], [0.7, 0.6], [0, -0.8]],
  file: [[0, 0.6], [-0.55, 0.3], [-0.55, -0.3], [0, -0.6], [0.55, -0.3], [0.55, 0.3]],
  restart: [[-0.7, -0.9], [1, 0], [-0.7, 0.9]],
  end: [[-0.6, -0.6], [0.6, -0.6], [0.6, 0.6], [-0.6, 0.6]],
  error: [[0, -0.3], [0.7, -1], [1, -0.7], [0.3, 0], [1, 0.7], [0.7, 1],
          [0, 0.3], [-0.7, 1], [-1, 0.7], [-0.3, 0], [-1, -0.7], [-0.7, -1]],
};
const CALL_STATES = ["completed", "unfinished", "failed"];

class Timeline {
  constructor(canvas, data) {
    this.canvas = canvas;
    this.data = data;
    this.scale = new FoldedScale(data.folds, data.end);
    this.axis = new Axis(this);
    this.selected = null;
    this.lanes = data.lanes.map((lane) => this.unpack(lane));
    this.laneHeight = Math.max(12, Math.min(34, Math.floor(640 / Math.max(this.lanes.length, 1))));
    this.showAll();
  }

  unpack({rank, calls}) {
    const count = calls.length / 4;
    const [start, length, from, to, kind, seq] = Array.from({length: 6}, () => new Float64Array(count));
    for (let i = 0, time = 0, number = 0; i < count; i++) {
      start[i] = (time += calls[4 * i]) / 1e6;
      length[i] = calls[4 * i + 1] / 1e6;
      kind[i] = calls[4 * i + 2];
      seq[i] = number += calls[4 * i + 3];
      from[i] = this.scale.place(start[i]);
      to[i] = this.scale.place(start[i] + length[i]);
    }
    const marks = this.data.marks.filter((mark) => mark[1] === rank)
      .map(([time, , name, text, isBad]) => ({time, name, text, isBad, place: this.scale.place(time)}));
    const gaps = this.data.gaps.filter((gap) => gap[0] === rank).map((gap) => gap.slice(1));
    return {rank, count, start, length, from, to, kind, seq, marks, gaps};
  }

  // A lane's calls and marks in the order of time. They are listed only when they are first read.
  itemsOf(lane) {
    const calls = () => Array.from({length: lane.count}, (_, call) => (
      {call, time: lane.start[call], place: lane.from[call], isBad: this.stateOf(lane, call) !== "completed"}));
    return lane.items ??= [...calls(), ...lane.marks].sort((a, b) => a.time - b.time);
  }

  stateOf(lane, call) { return this.data.kinds[lane.kind[call]][3]; }

  get plotWidth() { return this.canvas.clientWidth - LABEL_WIDTH; }
  x(place) { return LABEL_WIDTH + (place - this.left) / this.span * this.plotWidth; }
  xAt(time) { return this.x(this.scale.place(time)); }
  laneAt(y) { return this.lanes[Math.floor((y - this.axis.height) / this.laneHeight)]; }
  topOf(lane) { return this.axis.height + this.lanes.indexOf(lane) * this.laneHeight; }
  placeAt(x) { return this.left + (x - LABEL_WIDTH) / this.plotWidth * this.span; }

  show(left, span) {
    this.span = Math.min(Math.max(span, 1e-7), 1.02);
    this.left = Math.min(Math.max(left, -0.01), 1.01 - this.span);
    this.drawSoon();
  }

  showAll() { this.show(-1, 2); }
  move(pixels) { this.show(this.left - pixels / this.plotWidth * this.span, this.span); }

  zoom(factor, x = LABEL_WIDTH + this.plotWidth / 2) {
    const anchor = this.placeAt(x);
    const span = Math.max(this.span / factor, 1e-7);
    this.show(anchor - (anchor - this.left) * span / this.span, span);
  }

  select(lane, item) {
    this.selected = {lane, item};
    const isInView = this.left <= item.place && item.place <= this.left + this.span;
    this.show(isInView ? this.left : item.place - this.span / 2, this.span);
  }

  selectBest(lane, distanceOf) {
    this.select(lane, this.itemsOf(lane).reduce((best, item) => distanceOf(item) < distanceOf(best) ? item : best));
  }

  // A long call is under the whole of its bar, but a mark that is drawn over it comes first.
  selectAt(x, y) {
    const lane = this.laneAt(y);
    const [place, pixel] = [this.placeAt(x), this.span / this.plotWidth];
    if (!lane) return;
    this.selectBest(lane, (item) => "call" in item
      ? Math.max(item.place - place, place - lane.to[item.call], 0)
      : Math.abs(item.place - place) - 8 * pixel);
  }

  step(count) {
    const {lane = this.lanes[0], item} = this.selected ?? {};
    const items = this.itemsOf(lane);
    this.select(lane, items[Math.min(Math.max(items.indexOf(item) + count, 0), items.length - 1)]);
  }

  changeLane(count) {
    if (!this.selected) return this.step(1);
    const {lane, item: {time}} = this.selected;
    this.selectBest(this.lanes[this.lanes.indexOf(lane) + count] ?? lane, (item) => Math.abs(item.time - time));
  }

  // Of what the rank did at about that time, something that went wrong says the most.
  selectFailure() {
    const [rank, time] = this.data.failure;
    const lane = this.lanes.find((other) => other.rank === rank);
    const isTelling = (item) => item.isBad || item.name === "fault";
    this.selectBest(lane, (item) => Math.abs(item.time - time) / (isTelling(item) ? 100 : 1) + (isTelling(item) ? 0 : 1e-4));
    const items = this.itemsOf(lane);
    const {item} = this.selected;
    const span = Math.min(Math.max(4 * (item.place - (items[items.indexOf(item) - 20]?.place ?? 0)), 1e-4), 0.5);
    this.show(item.place - span / 2, span);
  }

  drawSoon() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      this.draw();
    });
  }

  // A custom property holds both themes' colours, and only its use picks one.
  readColours() {
    const names = ["paper", "panel", "line", "quiet", "ink", "unseen", ...CALL_STATES, ...Object.keys(MARK_SHAPES)];
    return Object.fromEntries(names.map((name) => {
      this.canvas.style.color = `var(--${name})`;
      return [name, getComputedStyle(this.canvas).color];
    }));
  }

  draw() {
    const {canvas, laneHeight} = this;
    const height = this.axis.height + laneHeight * this.lanes.length;
    const density = Math.min(devicePixelRatio, 16000 / height);
    canvas.style.height = `${height}px`;
    canvas.width = canvas.clientWidth * density;
    canvas.height = height * density;
    const pen = canvas.getContext("2d");
    const colours = this.readColours();
    pen.scale(density, density);
    pen.font = "11px system-ui, sans-serif";
    pen.textBaseline = "middle";
    this.lanes.forEach((lane, index) => {
      const top = this.axis.height + index * laneHeight;
      const isCulprit = this.data.culprits.includes(lane.rank);
      pen.fillStyle = colours.panel;
      pen.fillRect(LABEL_WIDTH, top + 1, this.plotWidth, laneHeight - 2);
      pen.fillStyle = isCulprit ? colours.error : colours.quiet;
      pen.fillText(`rank ${lane.rank}${isCulprit ? " ←" : ""}`, 0, top + laneHeight / 2);
    });
    pen.beginPath();
    pen.rect(LABEL_WIDTH, 0, this.plotWidth, height);
    pen.clip();
    this.axis.draw(pen, colours, height);
    for (const lane of this.lanes) {
      const top = this.topOf(lane);
      this.drawGaps(pen, colours, lane, top);
      this.drawCalls(pen, colours, lane, top);
      this.drawMarks(pen, colours, lane, top + laneHeight / 2);
    }
    if (this.selected) this.drawSelection(pen, colours, this.selected);
  }

  drawGaps(pen, colours, lane, top) {
    pen.fillStyle = colours.unseen;
    for (const [from, to] of lane.gaps) {
      const right = Math.min(this.xAt(to), LABEL_WIDTH + this.plotWidth);
      for (let x = Math.max(this.xAt(from), LABEL_WIDTH); x < right; x += 6) {
        pen.fillRect(x, top + this.laneHeight / 2 - 1, 3, 2);
      }
    }
  }

  drawSelection(pen, colours, {lane, item}) {
    const [to, margin] = "call" in item ? [lane.to[item.call], 3] : [item.place, 10];
    const left = Math.max(this.x(item.place) - margin, 0);
    const right = Math.min(this.x(to) + margin, LABEL_WIDTH + this.plotWidth + 2);
    pen.strokeStyle = colours.ink;
    pen.lineWidth = 2;
    if (left < right) pen.strokeRect(left, this.topOf(lane) + 2, right - left, this.laneHeight - 4);
  }

  // Thousands of calls can share a pixel, so one that adds nothing to the picture is left out.
  drawCalls(pen, colours, lane, top) {
    const states = this.data.kinds.map(([, , , state]) => CALL_STATES.includes(state) ? state : "unseen");
    const margin = Math.floor(this.laneHeight / 4);
    const [left, right, perPlace] = [this.left, this.left + this.span, this.plotWidth / this.span];
    const drawnTo = {};
    for (let i = 0; i < lane.count; i++) {
      if (lane.to[i] < left || lane.from[i] > right) continue;
      const state = states[lane.kind[i]];
      const from = (Math.max(lane.from[i], left) - left) * perPlace;
      const to = Math.max((Math.min(lane.to[i], right) - left) * perPlace, from + 1.5);
      if (to <= drawnTo[state] + 1) continue;
      drawnTo[state] = to;
      pen.fillStyle = colours[state];
      pen.fillRect(LABEL_WIDTH + from, top + margin, to - from, this.laneHeight - 2 * margin);
    }
  }

  drawMarks(pen, colours, lane, middle) {
    const size = Math.min(this.laneHeight / 2, 8);
    pen.strokeStyle = colours.paper;
    for (const mark of [...lane.marks].sort((a, b) => (a.name === "fault") - (b.name === "fault"))) {
      const name = mark.name === "start" ? "restart" : mark.name;
      pen.beginPath();
      for (const [x, y] of MARK_SHAPES[name]) pen.lineTo(this.x(mark.place) + x * size, middle + y * size);
      pen.closePath();
      pen.fillStyle = colours[name === "end" && mark.isBad ? "error" : name];
      pen.stroke();
      pen.fill();
    }
  }

  describe(lane, item) {
    if (!("call" in item)) return `${item.time.toFixed(3)} s: ${item.text}`;
    const i = item.call;
    const [op, group, source, state] = this.data.kinds[lane.kind[i]];
    const details = [group, lane.seq[i] && `SeqNum=${lane.seq[i]}`].filter(Boolean).join(", ");
    const time = state === "end not seen" ? "" : ` after ${shortDuration(lane.length[i])}`;
    const called = `rank ${lane.rank} called ${op}${details && ` (${details})`}`;
    return `${lane.start[i].toFixed(3)} s: ${called}, ${state}${time}${source && `\n    ${source}`}`;
  }

  // The lines that describe what is under a point.
  describeAt(x, y) {
    const lane = this.laneAt(y);
    if (x < LABEL_WIDTH) return [];
    if (!lane) {
      return this.axis.folds.filter(({left, right}) => left <= x && x <= right).map(({from, to}) => (
        `${shortDuration(to - from)} are folded, from ${from.toFixed(3)} s to ${to.toFixed(3)} s`));
    }
    const [place, pixel] = [this.placeAt(x), this.span / this.plotWidth];
    const marks = lane.marks.filter((mark) => Math.abs(mark.place - place) <= 8 * pixel);
    const calls = [];
    for (let call = 0; call < lane.count; call++) {
      if (lane.from[call] - 2 * pixel <= place && place <= lane.to[call] + 2 * pixel) calls.push({call});
    }
    const lines = [...marks.slice(0, 6), ...calls.slice(-3)].map((item) => this.describe(lane, item));
    const more = marks.length + calls.length - lines.length;
    if (more) lines.push(`and ${more} more; zoom in to see them`);
    if (lane.gaps.some(([from, to]) => this.xAt(from) <= x && x <= this.xAt(to))) {
      lines.push("calls are left out here, as the job was long");
    }
    return lines;
  }
}
