import { show } from "./key.js";

/** Seconds (`30`, `0.25`), a number with a unit (`"250ms"`, `"5m"`), or a `Temporal.Duration`. */
export type Duration = number | string | { total(unit: "milliseconds"): number };

/** The milliseconds that an option may be. */
export interface Range {
  readonly zero: boolean;
  readonly most: number;
  readonly text: string;
}

const UNITS = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const WRITTEN = /^\s*(\d+(?:\.\d*)?|\.\d+)\s*(ms|s|m|h|d)?\s*$/i;
const TEN_YEARS = 3650 * UNITS.d;

export const POSITIVE = { zero: false, most: TEN_YEARS, text: "positive, and at most 10 years" };
export const ZERO_OR_MORE = { zero: true, most: TEN_YEARS, text: "from 0 to 10 years" };
export const SHORT = { zero: false, most: UNITS.h, text: "positive, and at most 1 hour" };
export const SHORT_OR_ZERO = { zero: true, most: UNITS.h, text: "from 0 to 1 hour" };
export const UNLIMITED = { zero: true, most: Infinity, text: "0 or more" };

/** Checks a duration, and rounds it up to whole milliseconds as the server does. */
export function milliseconds(name: string, duration: Duration, range: Range): number {
  const exact = parse(name, duration);
  if (!(exact <= range.most && (exact > 0 || (exact === 0 && range.zero)))) {
    throw new RangeError(`${name} must be ${range.text}, not ${show(duration)}`);
  }
  // 0.07 * 1000 is a little over 70 in floating point.
  return Math.ceil(exact * (1 - 2 * Number.EPSILON));
}

export function optionalTime(name: string, given: Duration | null | undefined, range: Range) {
  return given === undefined || given === null ? undefined : milliseconds(name, given, range);
}

function parse(name: string, duration: Duration): number {
  if (typeof duration === "number") return duration * 1000;
  if (typeof duration === "string") {
    const [, number, unit = "s"] = WRITTEN.exec(duration) ?? [];
    if (number) return Number(number) * UNITS[unit.toLowerCase() as keyof typeof UNITS];
  } else if (typeof duration?.total === "function") {
    return duration.total("milliseconds");
  }
  throw new RangeError(
    `${name} must be seconds, or a number with a unit (ms, s, m, h, d), not ${show(duration)}`,
  );
}

/** A duration as an argument of a command. */
export function ms(time: number): string {
  return `${Math.ceil(time)}ms`;
}
