"use strict";

const LABEL_WIDTH = 72;
const AXIS_HEIGHT = 40;
const MARK_SHAPES = {
  fault: [[0, -1], [1, 0], [0, 1], [-1, 0]],
  timeout: [[-1, -0.8], [1, -0.8], [0, 1]],
  restart: [[-0.7, -0.9], [1, 0], [-0.7, 0.9]],
  end: [[-0.6, -0.6], [0.6, -0.6], [0.6, 0.6], [-0.6, 0.6]],
  error: [[0, -0.3], [0.7, -1], [1, -0.7], [0.3, 0], [1, 0.7], [0.7, 1],
          [0, 0.3], [-0.7, 1], [-1, 0.7], [-0.3, 0], [-1, -0.7], [-0.7, -1]],
};

function shortDuration(seconds) {
  if (seconds < 0.001) return `${(seconds * 1e6).toFixed(0)} µs`;
  return seconds < 1 ? `${(seconds * 1000).toFixed(seconds < 0.01 ? 1 : 0)} ms` : `${seconds.toFixed(1)} s`;
}

// Maps seconds to places from 0 to 1, giving each fold the same small width.
class FoldedScale {
  constructor(folds, end) {
    const busy = folds.reduce((left, [from, to]) => left - (to - from), end);
    const foldWidth = Math.min(0.06, 0.5 / Math.max(folds.length, 1));
    const perSecond = (1 - foldWidth * folds.length) / Math.max(busy, 1e-9);
    this.times = [0, ...folds.flat(), end];
    this.places = [0];
    for (let i = 1; i < this.times.length; i++) {
      const width = i % 2 ? (this.times[i] - this.times[i - 1]) * perSecond : foldWidth;
      this.places.push(this.places[i - 1] + width);
    }
  }

  static convert(value, from, to) {
    let i = 1;
    while (i < from.length - 1 && from[i] < value) i++;
    return to[i - 1] + (to[i] - to[i - 1]) * ((value - from[i - 1]) / (from[i] - from[i - 1]) || 0);
  }

  place(time) { return FoldedScale.convert(time, this.times, this.places); }
  time(place) { return FoldedScale.convert(place, this.places, this.times); }
}

class Timeline {
  constructor(canvas, data) {
    this.canvas = canvas;
    this.data = data;
    this.scale = new FoldedScale(data.folds, data.end);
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
      .map(([time, , name, text]) => ({time, name, text, place: this.scale.place(time)}));
    return {rank, count, start, length, from, to, kind, seq, marks};
  }

  get plotWidth() { return this.canvas.clientWidth - LABEL_WIDTH; }
  x(place) { return LABEL_WIDTH + (place - this.left) / this.span * this.plotWidth; }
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

  drawSoon() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      this.draw();
    });
  }

  // A custom property holds both themes' colours, and only its use picks one.
  readColours() {
    const names = ["paper", "panel", "line", "quiet", "completed", "unfinished", "failed", ...Object.keys(MARK_SHAPES)];
    return Object.fromEntries(names.map((name) => {
      this.canvas.style.color = `var(--${name})`;
      return [name, getComputedStyle(this.canvas).color];
    }));
  }

  draw() {
    const {canvas, laneHeight} = this;
    const height = AXIS_HEIGHT + laneHeight * this.lanes.length;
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
      const top = AXIS_HEIGHT + index * laneHeight;
      const isCulprit = this.data.culprits.includes(lane.rank);
      pen.fillStyle = colours.panel;
      pen.fillRect(LABEL_WIDTH, top + 1, this.plotWidth, laneHeight - 2);
      pen.fillStyle = isCulprit ? colours.error : colours.quiet;
      pen.fillText(`rank ${lane.rank}${isCulprit ? " ←" : ""}`, 0, top + laneHeight / 2);
    });
    pen.beginPath();
    pen.rect(LABEL_WIDTH, 0, this.plotWidth, height);
    pen.clip();
    this.drawAxis(pen, colours, height);
    this.lanes.forEach((lane, index) => {
      this.drawCalls(pen, colours, lane, AXIS_HEIGHT + index * laneHeight);
      this.drawMarks(pen, colours, lane, AXIS_HEIGHT + (index + 0.5) * laneHeight);
    });
  }

  drawAxis(pen, colours, height) {
    pen.textAlign = "center";
    for (const [from, to] of this.data.folds) {
      const [left, right] = [from, to].map((time) => this.x(this.scale.place(time)));
      pen.fillStyle = colours.line;
      pen.fillRect(left + 1, 20, right - left - 2, height);
      pen.fillStyle = colours.quiet;
      pen.fillText(shortDuration(to - from), (left + right) / 2, 30, right - left - 4);
    }
    const ticks = Math.max(Math.floor(this.plotWidth / 130), 1);
    const times = Array.from({length: ticks}, (_, i) => this.scale.time(this.left + (i + 0.5) / ticks * this.span));
    const step = Math.min(1, ...times.slice(1).map((time, i) => time - times[i]));
    const digits = Math.min(Math.max(Math.ceil(-Math.log10(step)) + 1, 1), 6);
    pen.fillStyle = colours.quiet;
    times.forEach((time, i) => {
      const x = LABEL_WIDTH + (i + 0.5) / ticks * this.plotWidth;
      pen.fillText(`${time.toFixed(digits)} s`, x, 7);
      pen.fillRect(x, 14, 1, 5);
    });
  }

  // Thousands of calls can share a pixel, so one that adds nothing to the picture is left out.
  drawCalls(pen, colours, lane, top) {
    const states = this.data.kinds.map(([, , , state]) => state in colours ? state : "completed");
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
      pen.fillStyle = colours[name];
      pen.stroke();
      pen.fill();
    }
  }

  // The lines that describe what is under a point.
  describeAt(x, y) {
    const lane = this.lanes[Math.floor((y - AXIS_HEIGHT) / this.laneHeight)];
    if (!lane || x < LABEL_WIDTH) return [];
    const [place, pixel] = [this.placeAt(x), this.span / this.plotWidth];
    const lines = lane.marks.filter((mark) => Math.abs(mark.place - place) <= 8 * pixel)
      .slice(0, 6).map((mark) => `${mark.time.toFixed(3)} s: ${mark.text}`);
    const near = [];
    for (let i = 0; i < lane.count; i++) {
      if (lane.from[i] - 2 * pixel <= place && place <= lane.to[i] + 2 * pixel) near.push(i);
    }
    for (const i of near.slice(-3)) {
      const [op, group, source, state] = this.data.kinds[lane.kind[i]];
      const details = [group, lane.seq[i] && `SeqNum=${lane.seq[i]}`].filter(Boolean).join(", ");
      const time = state === "end not seen" ? "" : ` after ${shortDuration(lane.length[i])}`;
      lines.push(`${lane.start[i].toFixed(3)} s: rank ${lane.rank} called ${op} (${details}), ${state}${time}`);
      if (source) lines.push(`    ${source}`);
    }
    return near.length > 3 ? [...lines, `and ${near.length - 3} more; zoom in to see them`] : lines;
  }
}
