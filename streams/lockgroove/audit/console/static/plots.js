import { html, svg } from "./dom.js";
import { number, shortened } from "./parts.js";

const [WIDTH, HEIGHT, TOP] = [200, 52, 6];
const NEAR = 0.8;

// Each line is [x, y] points, with y from 0 to 1. It stretches to any width, so its text is outside.
function plot(lines, { from, to, limit, label }) {
  const xs = lines[0].map(([x]) => x);
  const span = xs.at(-1) - xs[0] || 1;
  const y = (share) => HEIGHT - share * (HEIGHT - TOP);
  const points = (line) => line.map(([x, share]) => `${((x - xs[0]) / span) * WIDTH},${y(share)}`).join(" ");
  const rule = (share, kind) => svg("line", { x1: 0, x2: WIDTH, y1: y(share), y2: y(share), class: kind });
  const frame = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", width: "100%", height: HEIGHT };
  return [
    svg("svg", { ...frame, class: "plot", role: "img", "aria-label": label },
      rule(0, "axis"),
      lines.length === 1 && svg("polygon", { points: `0,${HEIGHT} ${points(lines[0])} ${WIDTH},${HEIGHT}`, class: "area" }),
      limit !== undefined && rule(limit, "limit"),
      lines.map((line, at) => svg("polyline", { points: points(line), class: `series s${at}` }))),
    html("div", { class: "ends" }, html("span", {}, from), html("span", {}, to)),
  ];
}

export function meter(name, used, limit, isMet = false) {
  const share = limit === null ? 0 : Number(used) / Number(limit) || 0;
  const kind = isMet || share > 1 ? "critical" : share > NEAR ? "warning" : "neutral s0";
  const percent = share > 0 && share < 0.01 ? "under 1%" : `${Math.round(Math.min(share, 99) * 100)}%`;
  const bar = (width, part) => svg("rect", { width, height: 6, rx: 3, class: part });
  return html("figcaption", { class: `meter ${kind}` },
    html("span", {}, html("b", {}, name), ` ${number(used)}`, limit !== null && ` of ${number(limit)}`),
    html("span", { class: "percent" }, limit === null ? "no limit" : percent),
    svg("svg", { width: "100%", height: 6, "aria-hidden": "true" }, bar("100%", "track"), bar(`${Math.min(share, 1) * 100}%`, "used")));
}

// It is scaled to what was used, as the meter shows the share. A limit is drawn only if it is near.
export function burnPlot(name, burn, used, limit) {
  const isNear = limit !== null && Number(limit) <= 2 * used;
  const top = Math.max(used, isNear ? Number(limit) : 0);
  const last = burn.at(-1);
  const line = burn.map((point) => [point.n, point[name] / top]);
  // Calls that emitted nothing have no event to be drawn at.
  if (used > last[name]) line.push([last.n + Math.max(1, last.n / 20), used / top]);
  const label = `${name} rose to ${number(used)} over ${number(last.n)} events`;
  const to = used > last[name] ? "with silent calls" : `event ${number(last.n)}`;
  return plot([line], { from: "root", to, limit: isNear ? limit / top : undefined, label });
}

export function convergencePlot(laps) {
  // Those that changed most often, and among equals most lately.
  const changes = Map.groupBy(laps.toReversed().flatMap((lap) => lap.changed), (name) => name);
  const names = [...changes.keys()].sort((a, b) => changes.get(b).length - changes.get(a).length).slice(0, 4);
  if (!names.length) return null;
  const size = (lap, name) => (Object.hasOwn(lap.sizes, name) ? lap.sizes[name] : 0);
  const lines = names.map((name) => {
    const most = Math.max(...laps.map((lap) => size(lap, name)));
    return laps.map((lap, at) => [at, size(lap, name) / most]);
  });
  const ends = { from: `depth ${number(laps[0].depth)}`, to: `depth ${number(laps.at(-1).depth)}` };
  return html("figure", {},
    html("figcaption", {}, "Size of each lap's change, relative to the field's largest change: ",
      names.map((name, at) => html("span", { class: `key s${at}` }, `${shortened(name, 30)} `)),
      changes.size > names.length && `(the ${names.length} of ${number(changes.size)} that changed most often)`),
    plot(lines, { ...ends, label: "change on each lap" }));
}
