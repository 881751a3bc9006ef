// Draws the timeline. What is narrower than a pixel shades its pixel by the part that it covers.
if (document.getElementById("data")) {
  const { timeline, longestGap } = JSON.parse(document.getElementById("data").textContent);
  const canvas = document.querySelector("canvas"), pen = canvas.getContext("2d"), tip = document.getElementById("tip");
  const LABELS = 112, AXIS = 22, ROW = 18, GROUP = 24, whole = Math.max(timeline.duration_ns, 1);
  let start = 0, length = whole, height = AXIS, grab = null;

  for (const [index, lane] of timeline.lanes.entries()) {
    lane.opensGroup = lane.group !== timeline.lanes[index - 1]?.group;
    lane.top = height + (lane.opensGroup ? GROUP : 0);
    lane.rows = lane.slices.reduce((most, slice) => Math.max(most, slice[3] + 1), 1);
    height = lane.top + lane.rows * ROW + 3;
  }

  const width = () => canvas.clientWidth - LABELS;
  const timeAt = (x) => start + ((x - LABELS) / width()) * length;

  // With enough digits to tell times that are `step` apart.
  function show(time, step = time / 100) {
    const [unit, size] = [["s", 1e9], ["ms", 1e6], ["us", 1e3]].find(([, size]) => time >= size) ?? ["ns", 1];
    const decimals = Math.max(0, Math.min(Math.log10(size), Math.ceil(Math.log10(size / (step || size)))));
    return `${(time / size).toFixed(decimals)} ${unit}`;
  }

  function drawAxis(colour) {
    const rough = (length / width()) * 110, power = 10 ** Math.floor(Math.log10(rough));
    const step = Math.max(1, power * [1, 2, 5, 10].find((factor) => power * factor >= rough));
    const first = timeline.start_ns + start;
    for (let tick = Math.ceil(first / step); tick * step < first + length; tick++) {
      const x = Math.round(LABELS + ((tick * step - first) / length) * width());
      pen.fillStyle = colour("line");
      pen.fillRect(x, 4, 1, height);
      pen.fillStyle = colour("faint");
      pen.fillText(show(tick * step, step), x + 4, 10);
    }
  }

  function drawLane(lane, fill) {
    const pixels = Math.ceil(width()), scale = width() / length;
    const cover = Array.from({ length: lane.rows }, () => new Float32Array(pixels + 1));
    for (let x = 0; x < pixels && lane.density.length; x++) {
      const bin = (pixel) => Math.floor((timeAt(LABELS + pixel) / whole) * (lane.density.length - 1));
      const bins = lane.density.slice(bin(x), Math.max(bin(x + 1), bin(x) + 1));
      cover[0][x] = bins.reduce((sum, part) => sum + part, 0) / bins.length / 100;
    }
    for (const [from, duration, name, depth] of lane.slices) {
      if (from > start + length) break;
      const left = Math.max((from - start) * scale, 0), right = Math.min((from + duration - start) * scale, pixels);
      if (right < left) continue;
      if (right - left < 2) {
        const [x, next] = [Math.floor(left), Math.floor(left) + 1];
        cover[depth][x] += Math.max(Math.min(right, next) - left, 1e-6);
        for (let more = next; more < right; more++) cover[depth][more] += Math.min(right - more, 1);
        continue;
      }
      const y = lane.top + depth * ROW, letters = Math.floor((right - left - 8) / 6.7), text = timeline.names[name];
      pen.fillStyle = fill;
      pen.fillRect(LABELS + left, y, right - left - (right - left > 4 ? 0.7 : 0), ROW - 1);
      pen.fillStyle = "#fff";
      if (letters >= 4) pen.fillText(text.length > letters ? text.slice(0, letters - 1) + "…" : text, LABELS + left + 4, y + ROW / 2, right - left - 8);
    }
    pen.fillStyle = fill;
    cover.forEach((row, depth) => row.forEach((part, x) => {
      pen.globalAlpha = Math.min(1, 0.25 + 0.75 * part);
      if (part > 0) pen.fillRect(LABELS + x, lane.top + depth * ROW, 1, ROW - 1);
    }));
    pen.globalAlpha = 1;
  }

  function draw() {
    const style = getComputedStyle(canvas), colour = (name) => style.getPropertyValue(`--${name}`);
    canvas.style.height = `${height}px`;
    [canvas.width, canvas.height] = [canvas.clientWidth * devicePixelRatio, height * devicePixelRatio];
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.textBaseline = "middle";
    pen.font = "11px system-ui, sans-serif";
    drawAxis(colour);
    for (const lane of timeline.lanes) {
      pen.font = "600 12px system-ui, sans-serif";
      pen.fillStyle = colour("text");
      if (lane.opensGroup) pen.fillText(lane.group, 0, lane.top - 10);
      pen.font = "12px system-ui, sans-serif";
      pen.fillStyle = colour("faint");
      pen.fillText(lane.kind, 8, lane.top + ROW / 2);
      pen.font = `11px ${colour("mono")}`;
      drawLane(lane, colour(lane.kind));
    }
    const [from, to] = [start, start + length].map((time) => show(timeline.start_ns + time, length / 100));
    document.getElementById("view").value = `${from} to ${to}`;
  }

  function look(from, span) {
    length = Math.min(Math.max(span, 100), whole);
    start = Math.min(Math.max(from, 0), whole - length);
    tip.hidden = true;
    draw();
  }

  function zoom(factor, around = start + length / 2) {
    const span = Math.min(Math.max(length * factor, 100), whole);
    look(around - ((around - start) * span) / length, span);
  }

  function describe({ offsetX: x, offsetY: y }) {
    const lane = timeline.lanes.find((lane) => y >= lane.top && y < lane.top + lane.rows * ROW);
    const time = timeAt(x), distance = ([from, duration]) => Math.max(from - time, time - from - duration, 0);
    const near = lane?.slices.filter((slice) => slice[3] === Math.floor((y - lane.top) / ROW) && distance(slice) <= (2 * length) / width());
    const slice = near?.sort((a, b) => distance(a) - distance(b))[0];
    tip.hidden = !slice || x < LABELS;
    if (tip.hidden) return;
    tip.textContent = `${timeline.names[slice[2]]}\n${show(slice[1])}, at ${show(timeline.start_ns + slice[0], slice[1] / 10)}`;
    tip.style.left = "0";
    tip.style.left = `${canvas.offsetLeft + Math.max(0, Math.min(x + 12, canvas.clientWidth - tip.offsetWidth))}px`;
    tip.style.top = `${canvas.offsetTop + y + 16}px`;
  }

  const move = (part) => look(start + length * part, length);
  const keys = { w: () => zoom(0.5), s: () => zoom(2), a: () => move(-0.2), d: () => move(0.2) };
  const buttons = {
    "zoom-in": keys.w,
    "zoom-out": keys.s,
    "zoom-all": () => look(0, whole),
    "zoom-gap": () => look(longestGap[0] - timeline.start_ns - longestGap[1] / 2, 2 * longestGap[1]),
  };
  for (const [id, action] of Object.entries(buttons)) document.getElementById(id).onclick = action;
  document.getElementById("zoom-gap").hidden = !longestGap;
  canvas.onkeydown = (event) => keys[event.key]?.();
  canvas.ondblclick = (event) => zoom(0.25, timeAt(event.offsetX));
  canvas.onpointerdown = (event) => {
    grab = timeAt(event.offsetX);
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointerup = canvas.onpointercancel = () => (grab = null);
  canvas.onpointerleave = () => (tip.hidden = true);
  canvas.onpointermove = (event) => (grab === null ? describe(event) : look(start + grab - timeAt(event.offsetX), length));
  // A plain wheel scrolls the page, unless the timeline has been clicked.
  canvas.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey && document.activeElement !== canvas) return;
    event.preventDefault();
    zoom(Math.exp(Math.max(-0.5, Math.min(event.deltaY / 100, 0.5))), timeAt(event.offsetX));
  }, { passive: false });
  addEventListener("resize", draw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
  draw();
}
