// Unpacks the data, and draws the page again whenever its width changes.

async function readData() {
  const bytes = Uint8Array.from(atob(byId("data").textContent), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const data = await readData();
const main = document.querySelector("main");
const player = data.clips.length > 0 ? new Player(data) : null;
const seek = (clip, isReached) => player.seek(clip, isReached);
main.hidden = false;
byId("playback").hidden = !player;
for (const show of [showHeading, showTiles, showTables, showIncidents]) show(data, seek);
const [drawCalibration, drawStandings] = [showCalibration(data), showStandings(data)];

let drawnWidth = null;
function draw() {
  if (drawnWidth === main.clientWidth) return;
  const isFirst = drawnWidth === null;
  drawnWidth = main.clientWidth;
  drawLatency(data);
  drawCalibration();
  drawStandings();
  const moveCursor = drawTimeline(data, seek);
  if (!player) return;
  player.onTime = moveCursor;
  // A third of the way in there is both a past and a future to see.
  player.load(isFirst ? Math.floor(player.clip.frames.length / 3) : undefined);
}
draw();
new ResizeObserver(() => requestAnimationFrame(draw)).observe(main);
