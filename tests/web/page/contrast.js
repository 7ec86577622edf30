// Lists the texts whose contrast with what is behind them is below the 4.5 that WCAG AA asks for.

const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });

/** Of colours that are painted one over another. */
function luminance(colours) {
  for (const colour of colours) {
    canvas.fillStyle = colour;
    canvas.fillRect(0, 0, 1, 1);
  }
  const linear = (it) => (it <= 0.04045 ? it / 12.92 : ((it + 0.055) / 1.055) ** 2.4);
  const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data].map((it) => linear(it / 255));
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
}

const behind = (it) => (it ? [...behind(it.parentElement), getComputedStyle(it).backgroundColor] : []);
const hasText = (it) => it.placeholder || [...it.childNodes].some((node) => node.data?.trim());

all("body *")
  .filter(hasText)
  .flatMap((it) => {
    const { color } = getComputedStyle(it, it.placeholder && "::placeholder");
    const [dark, light] = [luminance(behind(it)), luminance([...behind(it), color])].sort((a, b) => a - b);
    const ratio = (light + 0.05) / (dark + 0.05);
    return ratio < 4.5 ? [`${it.placeholder ?? it.textContent}: ${ratio.toFixed(2)}`] : [];
  });
