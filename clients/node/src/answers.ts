import { isFunction } from "./key.js";

const FASTIFY = Symbol.for("fastify-error-generic");
const NO_ENTITY = "Could not find any entity of type ";

interface Thrown {
  getStatus(): unknown;
  getResponse?: unknown;
  expose?: unknown;
  statusCode?: unknown;
  message?: unknown;
}

/**
 * Whether a loader's error is a framework's way to say "not found", "forbidden" or "invalid". Each
 * is known by its public members, so that the library depends on none of them.
 */
export function isFrameworkAnswer(thrown: unknown): boolean {
  if (typeof thrown !== "object" || thrown === null) return false;
  const error = thrown as Thrown;
  // NestJS's HttpException.
  if (isFunction(error.getStatus) && isFunction(error.getResponse)) return is4xx(error.getStatus());
  // The http-errors package, which Express and Koa use, and Fastify's errors.
  if (typeof error.expose === "boolean" || FASTIFY in error) return is4xx(error.statusCode);
  // TypeORM's EntityNotFoundError, which has no members of its own before 0.3.18.
  return typeof error.message === "string" && error.message.startsWith(NO_ENTITY);
}

function is4xx(status: unknown): boolean {
  return typeof status === "number" && status >= 400 && status < 500;
}
