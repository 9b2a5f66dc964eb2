/** Sends commands through any Redis client. Not for applications. */
package cacheguard.redis;
