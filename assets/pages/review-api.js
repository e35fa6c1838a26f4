// Talking to the server, and making elements. Names come from users' files, so they are only ever set as text.

// `seen` is the revision at which this tab last loaded its crops. With it, the server refuses to overwrite a decision
// from another tab that this one has not shown.
export const session = { tab: Math.random().toString(36).slice(2), seen: 0 };

export const $ = (id) => document.getElementById(id);

export async function ask(route, request = {}) {
  const body = JSON.stringify({ ...session, ...request });
  const response = await fetch(`/api/${route}`, { method: "POST", headers: { "Content-Type": "application/json" }, body }).catch(() => {
    throw new Error("Not saved: retailkit review is no longer running.");
  });
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.error), { isConflict: response.status === 409 });
  return answer;
}

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const cropAddress = (kind, crop) => `/${kind}/${crop.id}?${crop.hash}`;
export const packshotAddress = (product) => `/packshot/${encodeURIComponent(product.label)}?${session.tab}`;
export const packshotImages = (product) => (product.packshot ? [element("img", { src: packshotAddress(product), alt: "", loading: "lazy" })] : []);
export const counted = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
