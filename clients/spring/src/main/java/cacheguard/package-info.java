/** A typed client for Redis with the Cacheguard module. Start at {@link cacheguard.Cacheguard}. */
package cacheguard;
