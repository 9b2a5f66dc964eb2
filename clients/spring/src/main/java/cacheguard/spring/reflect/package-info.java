/** What Spring has no public way to do. It is no API for applications. */
package cacheguard.spring.reflect;
