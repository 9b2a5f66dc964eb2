//! Integration tests: each starts real servers on loopback. One file per behaviour.

mod support;

mod locks;
