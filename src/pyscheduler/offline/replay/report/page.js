const figures = JSON.parse(document.getElementById("figures").textContent);
const config = { responsive: true, displayModeBar: false, showTips: false, typesetMath: false };
// On a touch screen a drag must scroll the page.
const dragmode = matchMedia("(pointer: coarse)").matches ? false : "zoom";
const overTime = [...document.querySelectorAll(".over-time .chart")];

function zoomTogether(chart) {
  chart.on("plotly_relayout", (change) => {
    const [from, to] = [change["xaxis.range[0]"], change["xaxis.range[1]"]];
    if (from === undefined && !change["xaxis.autorange"]) return;
    const axis = from === undefined ? { "xaxis.autorange": true } : { "xaxis.range": [from, to] };
    // Unlike relayout, update does not send this event again.
    for (const other of overTime) if (other !== chart) Plotly.update(other, {}, axis);
  });
}

Promise.all(
  Object.entries(figures).map(([id, { data, layout }]) =>
    Plotly.newPlot(id, data, { ...layout, dragmode }, config),
  ),
).then(() => {
  overTime.forEach(zoomTogether);
  document.body.classList.add("drawn");
});
