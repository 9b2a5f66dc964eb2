/** Follows the application's transactions and sessions. It is no API for applications. */
package cacheguard.spring.database;
