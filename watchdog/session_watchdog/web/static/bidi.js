// Finds the parts of a text that run from right to left, so that they can be kept from reordering
// the words and numbers around them.

const RTL = String.raw`[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]`;
const HAS_RTL = new RegExp(RTL, "u");
// Words and what stands between them, up to a quote, a line's end or a letter of another script.
const RUN = new RegExp(String.raw`(${RTL}(?:[^\p{L}'"\n]*${RTL})*)`, "u");
const QUOTED = /(?<![\p{L}\p{N}])(['"])([^'"\n]+)(\1)/u;

export const hasRtl = (text) => HAS_RTL.test(text);

/** By its first letter, as a browser decides. */
export const startsRtl = (text) => hasRtl(/\p{L}/u.exec(text)?.[0] ?? "");

/** Text as it is, with `isolate(part)` in place of each quoted value or run that is right to left. */
export function isolateParts(text, isolate) {
  return text.split(QUOTED).flatMap((part, index) => {
    if (index % 4 === 2 && startsRtl(part)) return isolate(part);
    return part.split(RUN).map((each, n) => (n % 2 ? isolate(each) : each));
  });
}
