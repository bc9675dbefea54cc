// What is around a view: the navigation, the sign-in form, and word of what is wrong.

import { h } from "./dom.js";
import { moment, sentence } from "./format.js";
import { banner, empty } from "./parts.js";
import { link } from "./routes.js";

const SECTIONS = { live: "Live", trajectories: "Trajectories", outcomes: "Outcomes", spend: "Spend" };
const TROUBLES = { store: "The store is down", unreachable: "runbrake cannot be reached" };

const brand = () => h("span.brand", h("img", { src: "static/icon.svg", alt: "", width: 24, height: 24 }), "runbrake");

export function signIn({ error, rejected }, onToken) {
  function submit(event) {
    event.preventDefault();
    onToken(new FormData(event.currentTarget).get("token"));
  }
  const variable = h("code", "RUNBRAKE_ADMIN_TOKEN");
  const field = { id: "token", name: "token", type: "password", required: true, autocomplete: "off" };
  const off = [
    h("h1", { tabindex: -1 }, "The admin API is off"),
    h("p.muted", "runbrake was started without a token. Set ", variable, " and restart it."),
  ];
  const form = [
    h("h1", { tabindex: -1 }, "Sign in"),
    h("p.muted", "Enter the value of ", variable, ", or open the link that ", h("code", "runbrake serve"), " printed."),
    h("div.field", h("label", { for: "token" }, "Admin token"), h("input", field)),
    rejected && h("p.problem", { role: "alert" }, "That token is wrong. A printed link stops working at a restart."),
    h("button.solid", "Sign in"),
  ];
  return h("main.gate", h("form.card", { onsubmit: submit }, brand(), error.kind === "off" ? off : form));
}

function trouble({ error, data, loadedAt }) {
  if (!error || error.kind === "missing") return null;
  const passing = error.kind in TROUBLES;
  return banner(
    "bad",
    TROUBLES[error.kind] ?? "This cannot be shown",
    h("p", sentence(error.message), passing && " The page keeps trying."),
    data && h("p", `What you see is from ${moment(loadedAt)}.`),
  );
}

const failedReload = ({ revision, problems }) =>
  problems.length > 0 &&
  banner(
    "warn",
    "The config failed to reload",
    h("p", "The last good one, revision ", h("code", revision), ", is still in force."),
    h("pre", problems.join("\n")),
  );

export const notFound = (what) =>
  h(
    "div.card",
    empty(
      what,
      "It may have expired, or be another tenant's. ",
      h("a", { href: link("trajectories") }, "See all trajectories"),
    ),
  );

export function frame(state, content, { togglePause, signOut }) {
  const { route, status, paused, error } = state;
  const tab = ([name, text]) => h("a", { href: link(name), "aria-current": name === route.name && "page" }, text);
  const stale = error?.kind in TROUBLES;
  return [
    h("button.skip", { onclick: () => document.querySelector("h1")?.focus() }, "Skip to content"),
    h(
      "header.top",
      brand(),
      h("nav", { "aria-label": "Views" }, Object.entries(SECTIONS).map(tab)),
      h(
        "div.session",
        h(
          "span.pulse",
          { class: stale ? "bad" : paused ? "quiet" : "good" },
          stale ? "Stale" : paused ? "Paused" : "Updating",
        ),
        h("button.plain", { onclick: togglePause }, paused ? "Unpause" : "Pause"),
        h("button.plain", { onclick: signOut }, "Sign out"),
      ),
    ),
    h(
      "main.view",
      { "aria-busy": String(state.loading) },
      h("div.alerts", { role: "alert" }, trouble(state), status && failedReload(status.config)),
      content,
    ),
    status &&
      h(
        "footer",
        [
          `runbrake ${status.version}`,
          `tenant ${status.tenant}`,
          status.config.revision && `config ${status.config.revision}`,
        ]
          .filter(Boolean)
          .join(" · "),
      ),
  ];
}
