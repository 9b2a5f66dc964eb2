/** Connects the core through the connection factories of Spring Data Redis. */
package cacheguard.spring.connect;
