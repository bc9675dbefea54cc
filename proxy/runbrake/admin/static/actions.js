// Stop and resume. Each ends with the event `acted`, on which the page loads its data again.

import { ofTrajectory, post } from "./api.js";
import { h, patch } from "./dom.js";
import { money, plural, sentence } from "./format.js";

const TOAST_MS = 8000;
const dialog = document.getElementById("confirm");
const toast = document.getElementById("toast");
let fading;

function say(text) {
  toast.textContent = text;
  clearTimeout(fading);
  fading = setTimeout(() => (toast.textContent = ""), TOAST_MS);
}

async function act(id, action, body) {
  try {
    await post(ofTrajectory(id, action), body);
  } finally {
    dispatchEvent(new Event("acted"));
  }
}

function confirmation(row, problem) {
  async function stop(event) {
    event.preventDefault();
    try {
      await act(row.id, "stop", { note: new FormData(event.currentTarget).get("note").trim() });
      dialog.close();
      say(`Stopped ${row.id}`);
    } catch (error) {
      if (dialog.open) patch(dialog, confirmation(row, error.message));
      else say(`The stop of ${row.id} was not confirmed. ${sentence(error.message)}`);
    }
  }
  return h(
    "form",
    { onsubmit: stop },
    h("h2", { id: "confirm-title" }, "Stop this trajectory?"),
    h("div.subject", h("span.id", row.id), h("div.sub", `${money(row.cost)} in ${plural(row.steps, "step")}`)),
    h("p.muted", "A call in flight is cut, and the agent gets an error on every request until you resume it."),
    h(
      "div.field",
      h("label", { for: "note" }, "Note (optional)"),
      h("input", { id: "note", name: "note", autocomplete: "off" }),
    ),
    problem && h("p.problem", { role: "alert" }, `The stop was not confirmed. ${sentence(problem)}`),
    h(
      "div.buttons",
      h("button", { type: "button", autofocus: true, onclick: () => dialog.close() }, "Cancel"),
      h("button.danger.solid", "Stop it"),
    ),
  );
}

function askToStop(row) {
  dialog.replaceChildren();
  patch(dialog, confirmation(row));
  dialog.showModal();
}

async function resume(row) {
  try {
    await act(row.id, "resume");
    say(`Resumed ${row.id}, with its limits granted afresh`);
  } catch (error) {
    say(`${row.id} was not resumed. ${sentence(error.message)}`);
  }
}

export const stopButton = (row, key = "stop") =>
  h("button.danger", { key, "aria-label": `Stop ${row.id}`, onclick: () => askToStop(row) }, "Stop");

export const resumeButton = (row, key = "resume") =>
  h("button", { key, "aria-label": `Resume ${row.id}`, onclick: () => resume(row) }, "Resume");
