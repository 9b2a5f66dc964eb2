/** Looks inside the application's keys and values. Not for applications. */
package cacheguard.values;
