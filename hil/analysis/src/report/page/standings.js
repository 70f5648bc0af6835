// Each channel's rolling coverage and skill over the run, and how all of them stood at its end.

/** Each is [key, classes, words]. */
const STANDING_LINES = [
  ["coverage", "forecast", "coverage of the 90 % band"],
  ["skill_over_persistence", "truth", "skill over persistence"],
  ["skill_over_climatology", "truth dashed", "skill over climatology"],
  ["outside_training", "faint", "outside training"],
];

function showStandings({ standings, timeline }) {
  const channels = standings.filter(({ points }) => points.length > 0);
  byId("standings").hidden = channels.length === 0;
  byId("standing-channel").hidden = channels.length < 2;
  setOptions(byId("standing-channel"), channels.map(({ name }) => name));
  const row = ({ name, points }) => {
    const last = points.at(-1)[1];
    return [name, ...STANDING_LINES.map(([key]) => (last[key] === null ? "" : percent(last[key]))), last.alarm ? "raised" : ""];
  };
  byId("standing-table").replaceChildren(table(channels.map(row), ["at the end", ...STANDING_LINES.map(([, , words]) => words), "alarm"]));
  const draw = () => channels.length > 0 && drawStanding(channels[byId("standing-channel").selectedIndex], timeline);
  byId("standing-channel").onchange = draw;
  return draw;
}

function drawStanding({ points }, { from_ns, until_ns }) {
  const chart = new Chart(byId("standing-chart"), {
    height: DISTRIBUTION_PX,
    x: { range: [from_ns / 1e9, Math.max(until_ns, from_ns + 1) / 1e9], title: "time, in s" },
    y: { range: [-0.55, 1.05], labels: [-0.5, 0, 0.5, 0.9], words: percent },
  });
  points.forEach(([time_ns, { alarm }], index) => {
    if (alarm) chart.bar("fault", [time_ns / 1e9, (points[index + 1]?.[0] ?? until_ns) / 1e9], [-0.55, -0.5], "alarm");
  });
  const lines = STANDING_LINES.filter(([key]) => points.some(([, standing]) => standing[key] !== null));
  for (const [key, classes] of lines) {
    chart.line(classes, points.map(([time_ns, it]) => [time_ns / 1e9, it[key] === null ? NaN : Math.max(it[key], -0.5)]));
  }
  const alarm = points.some(([, standing]) => standing.alarm) ? [["fault", "alarm"]] : [];
  setLegend("standing-legend", [...lines.map(([, classes, words]) => [`${classes} line`, words]), ...alarm]);
}
