// The entry of report.html.
import { h } from "./views/dom.js";
import { sentence } from "./views/format.js";
import { useMetrics } from "./views/metrics.js";
import { reportView, settingsView } from "./views/report.js";

const ownReport = JSON.parse(document.getElementById("report").textContent);
useMetrics(ownReport.metrics);
document.title = [sentence(ownReport.result.task), ownReport.data].filter(Boolean).join(" on ");
document.body.append(
  h(
    "main.stack.report",
    h("header", h("p.muted", `tunery ${ownReport.action}`), h("h1", document.title)),
    reportView(ownReport),
    h("details.card", h("summary", "Every setting"), settingsView(ownReport.result.spec)),
  ),
);
