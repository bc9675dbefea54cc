// A view's whole state is in the URL's fragment, as `#/PATH?QUERY`, so every view can be linked.

export function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

export function currentRoute() {
  const [, path, search] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  const [, name, id] = path.match(/^([^/]*)\/?(.*)$/s);
  return { path, name: name || "live", id: decoded(id), query: Object.fromEntries(new URLSearchParams(search)) };
}

/** The entries of `query` that have a value, and one of `names` if those are given. */
export const pick = (query, names) =>
  Object.fromEntries(Object.entries(query).filter(([name, value]) => value && (!names || names.includes(name))));

export function link(path, query = {}) {
  const search = String(new URLSearchParams(pick(query)));
  return `#/${path}${search && "?"}${search}`;
}

export const trajectoryLink = (id) => link(`trajectories/${encodeURIComponent(id)}`);
