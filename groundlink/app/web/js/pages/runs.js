// Training runs, each with its report.

import { address, api, request } from "../api.js";
import { empty, facts, h, heading, load, spinner } from "../dom.js";
import { ROUTES, moment, number } from "../format.js";
import { table } from "../table.js";

export async function render(query) {
  const { runs } = await api("runs");
  const title = heading("Runs", "What was trained, on which snapshot, and how it scores.");
  if (!runs.length) {
    return [title, empty("activity", "Nothing has been trained", "Search works without a run. To train one, use ", h("code", "groundlink train"), ".")];
  }
  const run = runs.find(({ id }) => id === query.run) ?? runs[0];
  const report = h("div");
  const score = () => load(report, async () => {
    await request("run-report", { run: run.id }); // A frame cannot tell that it is loading, or why it failed.
    return h("iframe.report", { title: `Report of ${run.id}`, sandbox: "", src: address("/api/run-report", { run: run.id }) });
  }, spinner("Scoring the run on the test split"));
  if (run.has_report) report.append(h("button.primary", { onclick: score }, "Open the full report"));
  return [title, h(".split",
    h(".list", runs.map(({ id, task, method, created_at }) =>
      h("a", { id: `run-${id}`, href: address("/runs", { run: id }), "aria-current": id === run.id && "true" },
        h("strong", id), h("span.soft", `${task === method ? task : `${task}, ${method}`} · ${moment(created_at)}`)))),
    h(".stack",
      h(".box.figures", facts([["Task", run.task], ["Method", run.method], ["Setting", run.setting],
        ["Examples", run.examples && number(run.examples)], ["Snapshot", run.snapshot], ["Seed", run.seed]])),
      validation(JSON.parse(run.validation ?? "{}")), report))];
}

/** A run's scores are one row of measures, or one row for each route. */
function validation(scores) {
  const nested = Object.entries(scores).filter(([, value]) => value?.constructor === Object);
  const isScalar = (value) => typeof value !== "object";
  const flat = Object.values(scores).some(isScalar);
  const rows = (flat ? [scores] : nested.map(([route, row]) => ({ route: ROUTES[route] ?? route, ...row }))).map((row) =>
    Object.fromEntries(Object.entries(row).filter(([, value]) => isScalar(value)).map(([name, value]) => [name, value.toFixed ? Number(value.toFixed(3)) : value])));
  return rows.length > 0 && h("section", h("h3", "On the validation split"), table(rows, [...new Set(rows.flatMap(Object.keys))]));
}
