/** Connects through Lettuce. Not for applications. */
package cacheguard.lettuce;
