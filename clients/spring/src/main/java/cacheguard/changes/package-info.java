/**
 * Gets invalidations and puts to the server, around commits and through failures. Not for
 * applications.
 */
package cacheguard.changes;
