// Shows one unit over the input. Users' text enters the page only through textContent.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const [picker, unit, slider] = ["value", "unit", "slider"].map(byId);

function colour(level, signed) {
  const strength = signed ? (2 * level) / 255 - 1 : level / 255;
  return `rgba(${strength < 0 ? "52, 130, 220" : "228, 80, 60"}, ${0.8 * Math.abs(strength)})`;
}

function showText(levels, [low, high]) {
  const spans = data.tokens.map((token, t) => {
    const span = document.createElement("span");
    span.textContent = token.replaceAll("\n", "↵");
    span.style.background = colour(levels[t], low < 0);
    span.title = `step ${t}: ${(low + ((high - low) * levels[t]) / 255).toFixed(2)}`;
    return span;
  });
  byId("text").replaceChildren(...spans);
  const stops = [0, 127.5, 255].map((level) => colour(level, low < 0));
  byId("ramp").style.background = `linear-gradient(to right, ${stops})`;
}

function showLines(levels) {
  const lines = [...data.inputs, levels].map((series) => {
    const line = document.createElementNS(byId("lines").namespaceURI, "polyline");
    const points = series.map((level, t) => [(1000 * t) / (data.steps - 1 || 1), 255 - level]);
    line.setAttribute("points", points.join(" "));
    return line;
  });
  byId("lines").replaceChildren(...lines);
}

function show(wanted) {
  slider.value = wanted || 0; // A range input rounds and clamps whatever was typed.
  const { limits, levels } = data.values[picker.selectedIndex];
  const start = slider.valueAsNumber * data.steps;
  const own = [...atob(levels).slice(start, start + data.steps)].map((c) => c.charCodeAt(0));
  (data.tokens ? showText : showLines)(own, limits);
  [byId("low").textContent, byId("high").textContent] = limits.map((end) => +end.toPrecision(2));
}

picker.append(...data.values.map((value) => new Option(value.name)));
picker.onchange = unit.oninput = () => show(unit.value);
slider.oninput = () => show((unit.value = slider.value));
show((unit.value = data.unit));
