const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const timeline = new Timeline(byId("timeline"), data);

function connectTimeline() {
  const {canvas} = timeline;
  const tip = byId("tip");
  let draggedFrom = null;
  byId("zoom-in").onclick = () => timeline.zoom(2);
  byId("zoom-out").onclick = () => timeline.zoom(0.5);
  byId("zoom-all").onclick = () => timeline.showAll();
  canvas.ondblclick = (event) => timeline.zoom(4, event.offsetX);
  canvas.onpointerdown = (event) => {
    draggedFrom = event.clientX;
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointerup = canvas.onpointercancel = () => { draggedFrom = null; };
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
  canvas.onkeydown = (event) => ({
    ArrowLeft: () => timeline.move(80),
    ArrowRight: () => timeline.move(-80),
    "+": () => timeline.zoom(2),
    "-": () => timeline.zoom(0.5),
  })[event.key]?.();
  addEventListener("resize", () => timeline.drawSoon());
}

function connectTheme() {
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const {dataset} = document.documentElement;
  prefersDark.onchange = () => timeline.drawSoon();
  byId("theme").onclick = () => {
    const isDark = dataset.theme ? dataset.theme === "dark" : prefersDark.matches;
    dataset.theme = isDark ? "light" : "dark";
    timeline.drawSoon();
  };
}

function connectLogs() {
  const [source, filter, log] = ["log-source", "log-filter", "log"].map(byId);
  const whole = log.textContent;
  data.logs.forEach(([name], index) => source.add(new Option(name, index)));
  source.onchange = filter.oninput = () => {
    const lines = (source.value ? data.logs[source.value][1] : whole).split("\n");
    const wanted = filter.value.toLowerCase();
    log.textContent = lines.filter((line) => line.toLowerCase().includes(wanted)).join("\n");
  };
}

connectTimeline();
connectTheme();
connectLogs();
