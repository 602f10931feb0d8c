// Arithmatex wraps each equation in \( \) or \[ \], inside an element of class "arithmatex".
document$.subscribe(() => {
  for (const element of document.querySelectorAll(".arithmatex:not(:has(.katex))")) {
    const source = element.textContent.trim();
    katex.render(source.slice(2, -2), element, {
      displayMode: source.startsWith("\\["),
      throwOnError: false,
    });
  }
});
