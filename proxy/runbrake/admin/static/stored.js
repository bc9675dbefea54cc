// Text that the browser keeps for the page. Where the browser forbids that, it lasts until a reload.

/** `storage` is "sessionStorage" or "localStorage". Empty text is not kept. */
export function stored(storage, key) {
  function attempt(use) {
    try {
      return use(window[storage]);
    } catch {
      return null;
    }
  }
  let text = attempt((place) => place.getItem(key)) ?? "";
  return {
    get: () => text,
    set(given) {
      text = given;
      attempt((place) => (text ? place.setItem(key, text) : place.removeItem(key)));
    },
  };
}
