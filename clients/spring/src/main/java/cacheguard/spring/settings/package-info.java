/** The {@code cacheguard.*} properties, and what they mean. It is no API for applications. */
package cacheguard.spring.settings;
