// A signed-in browser has its pages under a secret path. Take it there if it has come by a plain one.
// Unlike a cookie, local storage belongs to this port alone.

const base = localStorage.getItem("base");
if (base?.startsWith("/s/") && !/^\/(s\/|sign-in)/.test(location.pathname)) {
  location.replace(base + location.pathname + location.search);
}
