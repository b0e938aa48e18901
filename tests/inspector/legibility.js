// Lists what on the page is too faint to read, by WCAG's AA ratio, and with `touch`, too small to tap.
(touch) => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  function luminance(layers) {
    for (const colour of layers) {
      pen.fillStyle = colour;
      pen.fillRect(0, 0, 1, 1);
    }
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((byte) => byte / 255).map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b;
  }
  const backgrounds = (element) => (element ? [...backgrounds(element.parentElement), getComputedStyle(element).backgroundColor] : []);

  const faults = [];
  for (const element of document.querySelectorAll("body *")) {
    if (!element.checkVisibility({ visibilityProperty: true })) continue;
    const name = `${element.tagName} ${element.ariaLabel ?? element.textContent.slice(0, 30)}`;
    const hasText = element.placeholder || [...element.childNodes].some((node) => node.data?.trim());
    if (hasText && !element.closest("[aria-disabled=true]")) {
      const { color } = getComputedStyle(element, element.placeholder ? "::placeholder" : null);
      const [back, front] = [luminance(backgrounds(element)), luminance([color])];
      const ratio = (Math.max(back, front) + 0.05) / (Math.min(back, front) + 0.05);
      if (ratio < 4.5) faults.push(`${name}: contrast ${ratio.toFixed(2)}`);
    }
    const isControl = element.matches("button, input:not([type=checkbox]), label, select, textarea, summary, a, [role=treeitem]");
    const inSentence = element.matches("a") && getComputedStyle(element).display === "inline" && element.closest("p, li");
    const { width, height } = element.getBoundingClientRect();
    if (touch && isControl && !inSentence && Math.min(width, height) < 43.5) faults.push(`${name}: ${width} by ${height}`);
  }
  const main = document.querySelector("main");
  if (main.scrollWidth > main.clientWidth) faults.push("the page scrolls sideways");
  return faults;
}
