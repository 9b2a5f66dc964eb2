/** Keeps copies of values in the process. Not for applications. */
package cacheguard.local;
