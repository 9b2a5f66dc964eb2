/** Speaks the module's commands, in bytes. Not for applications. */
package cacheguard.commands;
