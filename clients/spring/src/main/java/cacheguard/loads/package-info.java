/** Decides which of a key's callers loads, and who shares the result. Not for applications. */
package cacheguard.loads;
