/** Does what Spring's cache annotations say. It is no API for applications. */
package cacheguard.spring.calls;
