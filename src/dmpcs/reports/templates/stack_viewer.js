const getElement = (id) => document.getElementById(id);
const viewer = JSON.parse(getElement("viewer-data").textContent);
const [channelCount, height, width] = viewer.shape;
const [slider, profile] = [getElement("channel"), getElement("profile")];
const PLAYBACK_MILLISECONDS = Math.min(100, 10000 / channelCount);
const imageCount = viewer.layers.filter((layer) => !layer.range).length;
const COLORS = [...["#009e73", "#b0b0b0", "#0072b2"].slice(-imageCount), "#d55e00"];
const pixel = { row: height >> 1, column: width >> 1 };

const layers = viewer.layers.map((layer, index) => {
  const text = atob(layer.levels);
  const bytes = new Uint8Array(text.length).map((_, offset) => text.charCodeAt(offset));
  const levels = new Uint16Array(bytes.buffer);
  return {
    name: layer.caption.split(":")[0],
    color: COLORS[index],
    range: layer.range,
    context: document.querySelectorAll("canvas")[index].getContext("2d"),
    getValue: (channel, pixelIndex) =>
      layer.offsets[channel] + layer.steps[channel] * levels[channel * height * width + pixelIndex],
  };
});

const formatNumber = (value) => String(Number(value.toPrecision(4)));

function drawChannel() {
  const channel = slider.valueAsNumber;
  const isShared = getElement("shared-range").checked;
  const [black, white] = isShared ? viewer.sharedRange : viewer.channelRanges[channel];
  for (const { context, getValue, range } of layers) {
    const [low, high] = range ?? [black, white];
    const image = context.createImageData(width, height);
    image.data.fill(255);
    for (let index = 0; index < height * width; index++) {
      const level = (255 * (getValue(channel, index) - low)) / (high - low);
      image.data.fill(level, 4 * index, 4 * index + 3);
    }
    context.putImageData(image, 0, 0);
  }
  const wavelength = viewer.wavelengths ? `, ${formatNumber(viewer.wavelengths[channel])} nm` : "";
  getElement("channel-label").value =
    `${viewer.channelName} ${channel + 1} of ${channelCount}${wavelength}`;
  getElement("range-label").textContent =
    `Black is ${formatNumber(black)} and white is ${formatNumber(white)}.`;
  drawProfile();
}

/** Return the map from the range of `values` to `start`..`end`, and round tick values. */
function buildAxis(values, start, end, minStep = 0) {
  const low = values.reduce((a, b) => Math.min(a, b));
  const span = values.reduce((a, b) => Math.max(a, b)) - low || Math.abs(low) || 1;
  const magnitude = 10 ** Math.floor(Math.log10(span / 6));
  const steps = [1, 2, 5, 10].map((factor) => factor * magnitude);
  const step = Math.max(minStep, steps.find((candidate) => span / candidate <= 6));
  const ticks = [];
  for (let index = Math.ceil(low / step); index * step <= low + span; index++) {
    ticks.push(index * step);
  }
  return { ticks, project: (value) => start + ((value - low) / span) * (end - start) };
}

function drawProfile() {
  const { positions } = viewer;
  const pixelIndex = pixel.row * width + pixel.column;
  const curves = layers.map((layer) => positions.map((_, c) => layer.getValue(c, pixelIndex)));
  const [left, right, top, bottom] = [64, profile.clientWidth - 16, 10, profile.clientHeight - 42];
  const x = buildAxis(positions, left, right, viewer.wavelengths ? 0 : 1);
  const y = buildAxis(curves.flat(), bottom, top);
  const cursor = x.project(positions[slider.valueAsNumber]);
  const renderText = (text, textX, textY, anchor) =>
    `<text x="${textX}" y="${textY}" text-anchor="${anchor}">${text}</text>`;
  profile.innerHTML = [
    ...y.ticks.map((tick) =>
      `<path d="M${left} ${y.project(tick)}H${right}" stroke="#e5e5e5"/>` +
      renderText(formatNumber(tick), left - 6, y.project(tick) + 4, "end")),
    ...x.ticks.map((tick) => renderText(formatNumber(tick), x.project(tick), bottom + 18, "middle")),
    renderText(viewer.axisLabel, (left + right) / 2, bottom + 37, "middle"),
    `<path d="M${cursor} ${top}V${bottom}" stroke="#e69f00"/>`,
    ...curves.map((values, index) => {
      const points = values.map((value, c) => `${x.project(positions[c])},${y.project(value)}`);
      return `<polyline points="${points.join(" ")}" stroke="${layers[index].color}" stroke-width="1.5"/>`;
    }),
  ].join("");
  getElement("pixel-label").textContent =
    `row ${pixel.row * viewer.binSize}, column ${pixel.column * viewer.binSize}`;
  getElement("legend").innerHTML = layers.map((layer, index) =>
    ` <span class="legend"><b style="color: ${layer.color}">&#9632;</b> ${layer.name}
    ${formatNumber(curves[index][slider.valueAsNumber])}</span>`).join("");
  for (const { style } of document.querySelectorAll(".marker")) {
    style.left = `${(100 * (pixel.column + 0.5)) / width}%`;
    style.top = `${(100 * (pixel.row + 0.5)) / height}%`;
  }
}

function selectPixel(event) {
  const box = event.currentTarget.getBoundingClientRect();
  const toIndex = (fraction, size) => Math.max(0, Math.min(size - 1, Math.floor(fraction * size)));
  pixel.row = toIndex((event.clientY - box.top) / box.height, height);
  pixel.column = toIndex((event.clientX - box.left) / box.width, width);
  drawProfile();
}

function showNextChannel() {
  slider.value = (slider.valueAsNumber + 1) % channelCount;
  drawChannel();
}

let playbackTimer;
function togglePlayback() {
  playbackTimer = playbackTimer
    ? clearInterval(playbackTimer)
    : setInterval(showNextChannel, PLAYBACK_MILLISECONDS);
  getElement("play").textContent = playbackTimer ? "Pause" : "Play";
}

for (const view of document.querySelectorAll(".view")) {
  view.addEventListener("pointermove", selectPixel);
  view.addEventListener("pointerdown", selectPixel);
}
slider.addEventListener("input", drawChannel);
getElement("shared-range").addEventListener("change", drawChannel);
getElement("play").addEventListener("click", togglePlayback);
addEventListener("resize", drawProfile);
slider.value = viewer.initialChannel;
drawChannel();
