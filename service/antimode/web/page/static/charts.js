// Draws each figure once it is in or near view, and again when its data, size or theme changes.

const drawn = new WeakMap();
const near = new Set();
let library;
let drawing = false;

// The library is large, so it is fetched only after the text has been painted.
function load() {
  library ??= window.Plotly ?? new Promise((resolve, reject) => {
    const script = document.createElement("script");
    script.src = document.querySelector("[data-plotly]").dataset.plotly;
    script.onload = () => resolve(window.Plotly);
    script.onerror = () => reject((library = undefined));
    document.head.append(script);
  });
  return library;
}

function draw(plotly, chart) {
  const style = getComputedStyle(chart);
  const color = (name) => style.getPropertyValue(name).trim();
  const { data, layout } = JSON.parse(chart.dataset.figure, (_, value) =>
    typeof value === "string" && value.startsWith("--") ? color(value) : value,
  );
  const axis = {
    fixedrange: true,
    automargin: true,
    zeroline: false,
    gridcolor: color("--line"),
    ticks: "",
    ticklabelstandoff: 5,
  };
  return plotly.react(
    chart,
    data,
    {
      width: chart.clientWidth,
      height: chart.clientHeight,
      margin: { l: 40, r: 18, t: 20, b: 24 },
      font: { family: style.fontFamily, size: 11, color: color("--soft") },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      hoverlabel: { bgcolor: color("--card"), font: { color: color("--ink") } },
      showlegend: false,
      dragmode: false,
      ...layout,
      xaxis: { ...axis, tickangle: 0, ...layout.xaxis },
      yaxis: { ...axis, ...layout.yaxis },
    },
    { displayModeBar: false },
  );
}

// A page that is only a file has no examples to lead to.
const examples = document.querySelector("[data-examples]")?.dataset.examples;

function listExamples(chart, { curveNumber, customdata }) {
  if (!chart.dataset.picks) return;
  const [low, high] = customdata;
  const window = document.getElementById("pick-window")?.value;
  const wanted = { ...JSON.parse(chart.dataset.picks)[curveNumber], low, high, window };
  const given = Object.entries(wanted).filter(([, value]) => value != null);
  location.assign(`${examples}?${new URLSearchParams(given)}`);
}

const dark = matchMedia("(prefers-color-scheme: dark)");
const wanted = (chart) => `${dark.matches} ${chart.clientWidth} ${chart.dataset.figure}`;
const outdated = () => [...near].find((c) => c.clientWidth && drawn.get(c) !== wanted(c));

async function drawOutdated() {
  if (drawing || !outdated()) return;
  drawing = true;
  try {
    const plotly = await load();
    for (let chart; (chart = outdated()); ) {
      const isNew = !drawn.has(chart);
      drawn.set(chart, wanted(chart));
      await draw(plotly, chart);
      if (isNew && examples) chart.on?.("plotly_click", (e) => listExamples(chart, e.points[0]));
      await new Promise((resolve) => setTimeout(resolve)); // Keys and clicks get their turn.
    }
  } finally {
    drawing = false;
  }
}

const visibility = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) near[isIntersecting ? "add" : "delete"](target);
    drawOutdated();
  },
  { rootMargin: "200px" },
);
const watched = new Set();

function watch() {
  for (const chart of watched) {
    if (chart.isConnected) continue;
    visibility.unobserve(chart);
    watched.delete(chart);
    near.delete(chart);
    window.Plotly?.purge(chart);
  }
  for (const chart of document.querySelectorAll("[data-figure]")) {
    watched.add(chart);
    visibility.observe(chart);
  }
  drawOutdated();
}

watch();
document.addEventListener("updated", watch);
dark.addEventListener("change", drawOutdated);
addEventListener("resize", drawOutdated);
