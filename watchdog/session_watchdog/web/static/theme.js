// Light or dark follows the system, until someone chooses the other.

const STORED = "session-watchdog 1 theme";
const root = document.documentElement;

root.dataset.theme = localStorage.getItem(STORED) ?? "";

export function toggleTheme() {
  const other = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
  root.dataset.theme = root.dataset.theme === other ? "" : other;
  localStorage.setItem(STORED, root.dataset.theme);
}
