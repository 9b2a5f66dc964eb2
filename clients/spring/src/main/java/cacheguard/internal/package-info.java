/** Connections, commands and threads, on Lettuce. Nothing here is part of the API. */
package cacheguard.internal;
