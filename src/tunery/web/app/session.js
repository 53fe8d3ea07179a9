// The key is sent in a header and never in a cookie, so no other site can make a request with it.

const NAME = "tunery.login";
const ROLES = ["viewer", "member", "admin"];

export const session = {
  login: JSON.parse(sessionStorage.getItem(NAME) ?? localStorage.getItem(NAME)),
  me: null,
};

export const can = (role) => ROLES.indexOf(session.me.role) >= ROLES.indexOf(role);
export const rolesUpTo = (role) => ROLES.slice(0, ROLES.indexOf(role) + 1);

export function keepLogin(beyondThisTab) {
  (beyondThisTab ? localStorage : sessionStorage).setItem(NAME, JSON.stringify(session.login));
}

export function forgetLogin() {
  [sessionStorage, localStorage].forEach((storage) => storage.removeItem(NAME));
}

export function signOut() {
  forgetLogin();
  location.reload();
}
