// All that chooses what is shown is in the address, so any view can be shared: #/job/web?search=node1

export function link(page, id, options) {
  return `#/${page}${id ? `/${encodeURIComponent(id)}` : ""}${options ? `?${new URLSearchParams(options)}` : ""}`;
}

export function here() {
  const [path, query = ""] = location.hash.slice(2).split("?");
  const [page, id = ""] = path.split("/");
  return { page, id: decoded(id), options: Object.fromEntries(new URLSearchParams(query)) };
}

export function withOptions(changes) {
  const options = Object.entries({ ...here().options, ...changes }).filter(([, value]) => value);
  return (location.hash.split("?")[0] || "#/") + (options.length ? `?${new URLSearchParams(options)}` : "");
}

/** Without a step in the history, which would get one for each key pressed. */
export function setOptions(changes) {
  history.replaceState(null, "", withOptions(changes));
  dispatchEvent(new Event("optionschange"));
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}
