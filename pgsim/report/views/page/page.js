const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const timeline = byId("timeline") && new Timeline(byId("timeline"), data);
// A finger that moves less than this means a tap.
const TAP_PIXELS = 6;

function readSelection() {
  const {lane, item} = timeline.selected;
  byId("detail").textContent = timeline.describe(lane, item);
}

function connectPointer() {
  const {canvas} = timeline;
  const tip = byId("tip");
  let pressedAt = null;
  let draggedFrom = null;
  byId("zoom-in").onclick = () => zoomOnSelection(2);
  byId("zoom-out").onclick = () => zoomOnSelection(0.5);
  byId("zoom-all").onclick = () => timeline.showAll();
  canvas.ondblclick = (event) => timeline.zoom(4, event.offsetX);
  canvas.onpointerdown = (event) => {
    pressedAt = draggedFrom = event.clientX;
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointerup = canvas.onpointercancel = () => { draggedFrom = null; };
  canvas.onclick = ({clientX, offsetX, offsetY}) => {
    if (Math.abs(clientX - pressedAt) > TAP_PIXELS) return;
    if (timeline.laneAt(offsetY)) {
      timeline.selectAt(offsetX, offsetY);
      readSelection();
    } else {
      byId("detail").textContent = timeline.describeAt(offsetX, offsetY).join("\n");
    }
  };
  canvas.onpointerleave = () => { tip.hidden = true; };
  canvas.onpointermove = (event) => {
    if (draggedFrom !== null) {
      timeline.move(event.clientX - draggedFrom);
      draggedFrom = event.clientX;
    }
    tip.textContent = timeline.describeAt(event.offsetX, event.offsetY).join("\n");
    tip.hidden = !tip.textContent || draggedFrom !== null;
    tip.style.left = "0";
    tip.style.left = `${Math.max(Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20), 0)}px`;
    tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight)}px`;
  };
  canvas.addEventListener("wheel", (event) => {
    if (event.ctrlKey || event.metaKey) {
      event.preventDefault();
      timeline.zoom(Math.exp(-event.deltaY / 200), event.offsetX);
    }
  }, {passive: false});
}

function zoomOnSelection(factor) {
  const x = timeline.selected && timeline.x(timeline.selected.item.place);
  timeline.zoom(factor, x >= LABEL_WIDTH && x <= timeline.canvas.clientWidth ? x : undefined);
}

function connectKeys() {
  const reading = (action) => () => {
    action();
    readSelection();
  };
  const keys = {
    ArrowLeft: reading(() => timeline.step(-1)),
    ArrowRight: reading(() => timeline.step(1)),
    ArrowUp: reading(() => timeline.changeLane(-1)),
    ArrowDown: reading(() => timeline.changeLane(1)),
    Home: reading(() => timeline.step(-Infinity)),
    End: reading(() => timeline.step(Infinity)),
    "+": () => zoomOnSelection(2),
    "-": () => zoomOnSelection(0.5),
  };
  const withShift = {ArrowLeft: () => timeline.move(80), ArrowRight: () => timeline.move(-80)};
  byId("previous").onclick = keys.ArrowLeft;
  byId("next").onclick = keys.ArrowRight;
  timeline.canvas.onkeydown = (event) => {
    const action = (event.shiftKey && withShift[event.key]) || keys[event.key];
    if (action && !isBrowsersKey(event)) {
      event.preventDefault();
      action();
    }
  };
}

function isBrowsersKey(event) { return event.ctrlKey || event.metaKey || event.altKey; }

function connectFailure() {
  const goToFailure = () => {
    timeline.selectFailure();
    readSelection();
    timeline.canvas.focus({preventScroll: true});
    byId("reader").scrollIntoView({block: "nearest"});
    const top = timeline.canvas.getBoundingClientRect().top + timeline.topOf(timeline.selected.lane);
    if (top < 0) scrollBy(0, top - timeline.axis.height);
  };
  byId("to-failure").onclick = goToFailure;
  addEventListener("keydown", (event) => {
    const isTyping = event.target.matches("input, select");
    if (event.key.toLowerCase() === "f" && !isTyping && !isBrowsersKey(event)) goToFailure();
  });
}

function connectTheme() {
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const {dataset} = document.documentElement;
  prefersDark.onchange = () => timeline?.drawSoon();
  byId("theme").onclick = () => {
    const isDark = dataset.theme ? dataset.theme === "dark" : prefersDark.matches;
    dataset.theme = isDark ? "light" : "dark";
    timeline?.drawSoon();
  };
}

function connectLogs() {
  const [source, filter] = ["log-source", "log-filter"].map(byId);
  data.logs.forEach(([name], index) => source.add(new Option(name, index)));
  const update = () => {
    byId("log-count").textContent = showLog(byId("log"), data.logs[source.value][1], filter.value);
  };
  source.onchange = filter.oninput = update;
  // After Back, a browser may put the controls' values back without telling them.
  addEventListener("pageshow", update);
}

if (timeline) {
  connectPointer();
  connectKeys();
  addEventListener("resize", () => timeline.drawSoon());
}
if (data.failure) connectFailure();
connectTheme();
connectLogs();
