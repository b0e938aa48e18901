// Light or dark: the system's choice, until the user makes one.
const KEY = "retinue.theme";
const root = document.documentElement;
root.style.colorScheme = localStorage.getItem(KEY) ?? "";

export function toggleTheme() {
  const dark = root.style.colorScheme ? root.style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem(KEY, (root.style.colorScheme = dark ? "light" : "dark"));
}
