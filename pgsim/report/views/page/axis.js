"use strict";

const LABEL_WIDTH = 64;
const TIMES_HEIGHT = 20;
const FOLD_LABEL_WIDTH = 52;
const TEXT_HEIGHT = 11;

function shortDuration(seconds) {
  if (seconds < 0.001) return `${(seconds * 1e6).toFixed(0)} µs`;
  return seconds < 1 ? `${(seconds * 1000).toFixed(seconds < 0.01 ? 1 : 0)} ms` : `${seconds.toFixed(1)} s`;
}

// Maps seconds to places from 0 to 1, giving each fold the same small width.
class FoldedScale {
  constructor(folds, end) {
    const busy = folds.reduce((left, [from, to]) => left - (to - from), end);
    this.foldWidth = Math.min(0.06, 0.5 / Math.max(folds.length, 1));
    this.perSecond = (1 - this.foldWidth * folds.length) / Math.max(busy, 1e-9);
    this.times = [0, ...folds.flat(), end];
    this.places = [0];
    for (let i = 1; i < this.times.length; i++) {
      const width = i % 2 ? (this.times[i] - this.times[i - 1]) * this.perSecond : this.foldWidth;
      this.places.push(this.places[i - 1] + width);
    }
  }

  static convert(value, from, to) {
    let i = 1;
    while (i < from.length - 1 && from[i] < value) i++;
    const width = from[i] - from[i - 1];
    return to[i - 1] + (width > 0 ? (to[i] - to[i - 1]) * (value - from[i - 1]) / width : 0);
  }

  place(time) { return FoldedScale.convert(time, this.times, this.places); }
  time(place) { return FoldedScale.convert(place, this.places, this.times); }
}

// The times and the folds above the lanes.
class Axis {
  constructor(timeline) {
    this.timeline = timeline;
  }

  // Where the folds are too narrow for their labels, those stand upright and need more room.
  get height() {
    const {data, scale, plotWidth} = this.timeline;
    const areNarrow = data.folds.length && scale.foldWidth * plotWidth < FOLD_LABEL_WIDTH;
    return TIMES_HEIGHT + (areNarrow ? FOLD_LABEL_WIDTH + 4 : 20);
  }

  get folds() {
    const {timeline} = this;
    return timeline.data.folds.map(([from, to]) => (
      {from, to, left: timeline.xAt(from), right: timeline.xAt(to)}));
  }

  // Time jumps at a fold, so a label must not reach across any edge of one but its own.
  labels(pen) {
    const {timeline, folds} = this;
    const end = LABEL_WIDTH + timeline.plotWidth;
    const edges = folds.flatMap(({from, to, left, right}) => [{time: from, x: left}, {time: to, x: right}]);
    const candidates = [...edges];
    for (let x = LABEL_WIDTH; x < end; x += 10) {
      const time = timeline.scale.time(timeline.placeAt(x));
      const isFolded = folds.some(({left, right}) => left < x && x < right && right - left < end / 2);
      if (!isFolded && time >= 0 && time <= timeline.data.end) candidates.push({time, x, room: 60});
    }
    const secondsPerPixel = timeline.span / timeline.plotWidth / timeline.scale.perSecond;
    const digits = Math.min(Math.max(Math.ceil(-Math.log10(secondsPerPixel * 40)), 1), 6);
    const labels = [];
    for (const {time, x, room = 10} of candidates) {
      const text = `${time.toFixed(digits)} s`;
      const {width} = pen.measureText(text);
      const fits = (left) => left >= LABEL_WIDTH && left + width <= end
        && !edges.some((edge) => Math.abs(edge.x - x) > 2 && left - 3 < edge.x && edge.x < left + width + 3)
        && !labels.some((other) => left < other.right + room && other.left < left + width + room);
      const left = [x - width / 2, x, x - width].slice(0, room > 10 ? 1 : 3).find(fits);
      if (left !== undefined) labels.push({text, x, left, right: left + width});
    }
    return labels;
  }

  draw(pen, colours, bottom) {
    const middle = (TIMES_HEIGHT + this.height) / 2;
    const end = LABEL_WIDTH + this.timeline.plotWidth;
    pen.textAlign = "center";
    for (const fold of this.folds) {
      const [left, right] = [Math.max(fold.left, LABEL_WIDTH), Math.min(fold.right, end)];
      if (left >= right) continue;
      pen.fillStyle = colours.line;
      pen.fillRect(left + 0.5, TIMES_HEIGHT, right - left - 1, bottom);
      const text = shortDuration(fold.to - fold.from);
      const {width} = pen.measureText(text);
      const isUpright = width > right - left - 4;
      if (isUpright && (right - left < TEXT_HEIGHT || width > this.height - TIMES_HEIGHT)) continue;
      pen.save();
      pen.translate((left + right) / 2, middle);
      pen.rotate(isUpright ? -Math.PI / 2 : 0);
      pen.fillStyle = colours.ink;
      pen.fillText(text, 0, 0);
      pen.restore();
    }
    pen.textAlign = "left";
    pen.fillStyle = colours.quiet;
    for (const {text, x, left} of this.labels(pen)) {
      pen.fillText(text, left, 7);
      pen.fillRect(x - 0.5, 14, 1, TIMES_HEIGHT - 14);
    }
  }
}
