/** Reads and updates the application's caches through the core. It is no API for applications. */
package cacheguard.spring.caches;
