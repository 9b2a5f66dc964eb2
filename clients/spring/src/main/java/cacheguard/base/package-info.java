/** Threads and futures, with no word of Redis. Not for applications. */
package cacheguard.base;
